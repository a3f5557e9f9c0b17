#include "reports/markdown.h"

#include <fmt/core.h>

#include <algorithm>

#include "reports/grid.h"
#include "reports/summary.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

constexpr size_t kModelsInFull = 10;
constexpr size_t kNotesLimit = 600;
constexpr size_t kPageLimit = 900 << 10;

/// A fenced block that no run of backticks in the text can close.
std::string fenced(std::string_view language, std::string_view text) {
  const std::string safe = printable(text);
  std::string fence = "```";
  while (safe.find(fence) != std::string::npos) fence += fence;
  return fmt::format("{0}{1}\n{2}\n{0}\n\n", fence, language, safe);
}

std::string table_row(const std::vector<std::string>& cells) {
  return "| " + join(cells, " | ") + " |\n";
}

std::string table_head(const std::vector<std::string>& cells) {
  return table_row(cells) + table_row(std::vector<std::string>(cells.size(), "---"));
}

std::string mode_table(const ModelResult& model) {
  const Grid grid = grid_of(model);
  std::vector<std::string> head = grid.axes;
  for (const Grid::Column& column : grid.columns) {
    head.push_back(one_line(column.precision + ' ' + column.backward));
  }
  std::string out = table_head(head);
  for (const Grid::Row& row : grid.rows) {
    std::vector<std::string> cells = row.values;
    for (const CaseResult* result : row.cells) {
      const std::string word(result != nullptr ? cell_word(*result) : "");
      cells.push_back(result != nullptr && counts_as(*result) == Status::fail ? "**" + word + "**"
                                                                              : word);
    }
    out += table_row(cells);
  }
  return out + (grid.fixed.empty() ? "\n" : "\nAll with " + grid.fixed + ".\n\n");
}

std::string finding_text(const Finding& finding) {
  std::string out = fmt::format("`{}`: {}\n\n", name(finding.kind), markdown_text(finding.message));
  std::vector<std::string> place;
  if (!finding.module.empty()) place.push_back("in " + markdown_text(finding.module));
  if (!finding.file.empty()) place.push_back("at " + markdown_text(location(finding)));
  if (!place.empty()) out += "Found " + join(place, ", ") + "\n\n";
  if (!finding.source.empty()) out += fenced("python", one_line(finding.source, 300));
  std::vector<std::string> sentences = fact_sentences(finding);
  add_new(sentences, finding.evidence);
  for (const std::string& sentence : sentences) out += "- " + markdown_text(sentence) + '\n';
  return out + (sentences.empty() ? "" : "\n");
}

std::string failure_text(const FailureGroup& failure) {
  const CauseEntry& cause = entry(failure.cause);
  std::string out = fmt::format("### {}: {}\n\nIn {}.\n\n", name(failure.cause), cause.title,
                                markdown_text(failure.modes));
  if (!failure.expectation.empty()) out += "**" + markdown_text(failure.expectation) + "**\n\n";
  for (const Finding* finding : failure.findings) out += finding_text(*finding);
  out += fmt::format("**Remedy ({}):** {}\n\n", failure.proof, markdown_text(failure.remedy));
  if (!failure.code.empty()) {
    out += fenced("python", failure.code);
  } else if (!cause.code.empty()) {
    out += "Such as:\n\n" + fenced("python", cause.code);
  }
  if (!failure.script.empty()) out += fmt::format("Script: [`{0}`]({0})\n\n", failure.script);
  if (!failure.nearest_pass.empty()) {
    out += fmt::format("Nearest mode that passes: `{}`.\n\n", failure.nearest_pass);
  }
  if (failure.example->reproduce.empty()) return out;
  return out + "Reproduce:\n\n" + fenced("sh", failure.example->reproduce);
}

std::string model_text(const ModelResult& model) {
  std::string out = fmt::format("## {}: {}\n\n", markdown_text(model.subject), name(status(model)));
  if (!identity(model).empty()) out += markdown_text(identity(model)) + "\n\n";
  if (!model.cases.empty()) out += mode_table(model);
  std::string list = coverage(model).empty() ? "" : "- " + markdown_text(coverage(model)) + '\n';
  for (const std::string& note : notes(model)) list += "- " + markdown_text(note) + '\n';
  if (!list.empty()) out += list + '\n';
  for (const Reason& reason : reasons(model)) {
    out += fmt::format("**{}** in {}. {}\n\n", reason.title, markdown_text(reason.modes),
                       markdown_text(reason.text));
  }
  for (const FailureGroup& failure : failures(model)) out += failure_text(failure);
  return out;
}

}  // namespace

std::string markdown_report(const Report& report) {
  std::string out = fmt::format("<!-- {} -->\n# gradparity\n\n**{}**\n\n{}.\n\n", kGeneratedMark,
                                verdict_line(report), totals_line(report));
  // What needs attention comes first, so that it is what a page cut short still holds.
  std::vector<std::pair<Status, const ModelResult*>> models;
  models.reserve(report.models.size());
  for (const ModelResult& model : report.models) {
    models.emplace_back(counts_as(model), &model);
  }
  std::ranges::sort(models);

  if (!models.empty()) out += table_head({"Subject", "Status", "Cases", "Causes", "Notes"});
  for (const auto& [effective_status, model] : models) {
    out += table_row(
        {markdown_text(model->subject), std::string(name(status(*model))),
         describe_counts(count_cases(*model)) + (is_taken_over(*model) ? " (taken over)" : ""),
         cause_list(causes(*model)),
         markdown_text(one_line(join(notes_on_passes(*model), "; "), kNotesLimit))});
  }
  out += '\n';

  size_t left_out = 0;
  for (const auto& [effective_status, model] : models) {
    if (models.size() > kModelsInFull && effective_status >= Status::pass) break;
    const std::string details = model_text(*model);
    if (out.size() + details.size() > kPageLimit) {
      ++left_out;
    } else {
      out += details;
    }
  }
  if (left_out > 0) {
    out += fmt::format("The details of {} are in index.html.\n\n", counted(left_out, "more model"));
  }
  return out + "## Environment\n\n" + markdown_environment(report);
}

std::string markdown_text(std::string_view text) {
  const std::string line = one_line(text, 2000);
  const auto in_word = [&](size_t i) {
    return i < line.size() && std::isalnum(static_cast<unsigned char>(line[i])) != 0;
  };
  const size_t after_digits = line.find_first_not_of("0123456789");
  std::string out;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    const auto among = [c](std::string_view set) { return set.find(c) != std::string_view::npos; };
    if (among("<>&")) {
      out += c == '&' ? "&amp;" : (c == '<' ? "&lt;" : "&gt;");
      continue;
    }
    const bool starts_block =
        (i == 0 && among("-+=")) || (i == after_digits && i > 0 && among(".)") && !in_word(i + 1));
    const bool emphasis = c == '_' && !(i > 0 && in_word(i - 1) && in_word(i + 1));
    if (among("\\`*[]|~#$") || starts_block || emphasis) out += '\\';
    out += c;
  }
  return out;
}

std::string markdown_environment(const Report& report) {
  std::string out = table_head({"Name", "Value"});
  for (const auto& [key, value] : report.environment) {
    out += table_row({markdown_text(key), markdown_text(value)});
  }
  return out;
}

}  // namespace gradparity
