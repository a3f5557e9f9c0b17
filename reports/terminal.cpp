#include "reports/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "reports/ansi_style.h"
#include "reports/grid.h"
#include "reports/summary.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

constexpr size_t kFewModels = 10;
constexpr size_t kFindingsShown = 4;
constexpr size_t kMessageLimit = 800;

std::string grid_text(const ModelResult& model, const AnsiStyle& style) {
  const Grid grid = grid_of(model);
  struct Cell {
    std::string text;
    Status style = Status::unsupported;
  };
  std::vector<std::vector<Cell>> table(2);
  for (const std::string& axis : grid.axes) {
    table[0].push_back({});
    table[1].push_back({axis});
  }
  const bool autocast =
      std::ranges::any_of(grid.columns, [](auto& column) { return !column.backward.empty(); });
  for (const Grid::Column& column : grid.columns) {
    table[0].push_back({column.precision});
    table[1].push_back({autocast ? column.backward : column.precision});
  }
  if (!autocast) table.erase(table.begin());
  const size_t headers = table.size();
  for (const Grid::Row& row : grid.rows) {
    std::vector<Cell>& cells = table.emplace_back();
    for (const std::string& value : row.values) cells.push_back({value});
    for (const CaseResult* result : row.cells) {
      cells.push_back(result != nullptr ? Cell{std::string(cell_word(*result)), counts_as(*result)}
                                        : Cell{});
    }
  }

  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].text.size());
  }
  size_t width = 0;
  for (const size_t column_width : widths) width += column_width + 2;
  const size_t gap = width <= 100 ? 2 : 1;

  std::string out;
  for (size_t line = 0; line < table.size(); ++line) {
    size_t spaces = 2;
    for (size_t i = 0; i < widths.size(); ++i) {
      const Cell& cell = table[line][i];
      if (!cell.text.empty()) {
        out.append(std::exchange(spaces, 0), ' ');
        out += line >= headers && i < grid.axes.size() ? cell.text : style(cell.style, cell.text);
      }
      spaces += widths[i] - cell.text.size() + gap;
    }
    out += '\n';
  }
  return out + (grid.fixed.empty() ? "" : "  all with " + grid.fixed + '\n');
}

/// The place and the source line, as a compiler shows them.
std::string source_text(const Finding& finding, const std::string& indent, const AnsiStyle& style) {
  const std::string module = finding.module.empty() ? "" : "in " + one_line(finding.module);
  if (finding.file.empty()) return module.empty() ? "" : indent + module + '\n';
  std::string out = indent + style.bold(one_line(location(finding)));
  out += (module.empty() ? "" : ": " + module) + '\n';
  const std::string source = one_line(finding.source, 300);
  if (source.empty()) return out;
  const size_t columns = std::ranges::count_if(source, [](char c) { return (c & 0xc0) != 0x80; });
  out += fmt::format("{}{:>5} | {}\n", indent, finding.line, source);
  return out + fmt::format("{}      | {}\n", indent,
                           style(Status::fail, '^' + std::string(columns - 1, '~')));
}

std::string evidence_text(const Finding& finding, const std::string& indent) {
  std::string out;
  for (const std::string& sentence : finding.evidence) out += paragraph(indent + "- ", sentence);
  return out;
}

std::string fact_text(const Finding& finding, const std::string& indent) {
  if (!finding.fact) return "";
  return paragraph(indent + "fact: ", join(fact_sentences(finding), " "));
}

/// With no mark in front of a line, so that it can be copied.
std::string code_text(std::string_view code, const std::string& indent, const AnsiStyle& style) {
  std::string out;
  for (const std::string& line : lines_of(printable(code))) {
    out += line.empty() ? "\n" : indent + style("36", line) + '\n';
  }
  return out;
}

std::string failure_text(const FailureGroup& failure, const AnsiStyle& style,
                         const std::filesystem::path& folder, bool code_was_shown) {
  const CauseEntry& cause = entry(failure.cause);
  const std::string indent = "    ";
  std::string out =
      fmt::format("\n  {}: {}\n",
                  style(failure.known ? Status::inconclusive : Status::fail, name(failure.cause)),
                  style.bold(cause.title));
  out += paragraph(indent + "in ", failure.modes);
  out += paragraph(indent, failure.expectation);
  std::set<std::string> places;
  for (size_t i = 0; i < std::min(failure.findings.size(), kFindingsShown); ++i) {
    const Finding& finding = *failure.findings[i];
    out += paragraph(fmt::format("{}{}: ", indent, name(finding.kind)),
                     one_line(finding.message, kMessageLimit));
    const std::string source = source_text(finding, indent, style);
    if (places.insert(source).second) out += source;
  }
  // A known cause needs only the sentence that shows it.
  const Finding first = failure.findings.empty() ? Finding{} : *failure.findings.front();
  out += fact_text(first, indent);
  if (failure.cause == Cause::unknown) {
    out += evidence_text(first, indent);
  } else if (!first.evidence.empty()) {
    out += paragraph(indent + "why: ", first.evidence.front());
  }
  if (failure.findings.size() > kFindingsShown) {
    out += fmt::format("{}and {} more in the report\n", indent,
                       failure.findings.size() - kFindingsShown);
  }
  out += paragraph(indent, fmt::format("remedy ({}): {}", failure.proof, failure.remedy));
  if (!failure.code.empty()) {
    out += code_was_shown ? indent + "    (the code above)\n"
                          : code_text(failure.code, indent + "    ", style);
  } else if (!cause.code.empty()) {
    out += indent + "such as:\n" + code_text(cause.code, indent + "    ", style);
  }
  if (!failure.nearest_pass.empty()) {
    out += paragraph(indent + "nearest mode that passes: ", failure.nearest_pass);
  }
  if (!failure.script.empty()) {
    out += fmt::format("{}script: {}\n", indent, one_line((folder / failure.script).string()));
  }
  return out + reproduce_line(failure.example->reproduce, indent);
}

std::string reason_text(const Reason& reason, const AnsiStyle& style) {
  std::string out = paragraph(fmt::format("  {} in ", reason.title), reason.modes);
  out.replace(2, reason.title.size(), style(counts_as(*reason.example), reason.title));
  out += paragraph("    ", one_line(reason.text, kMessageLimit));
  if (counts_as(*reason.example) != Status::unsupported) {
    out += reproduce_line(reason.example->reproduce, "    ");
  }
  return '\n' + out;
}

std::string model_text(const ModelResult& model, std::set<std::string>& printed,
                       const AnsiStyle& style, const std::filesystem::path& folder) {
  const StatusCounts status_counts = count_cases(model);
  const std::string what = one_line(identity(model));
  std::string out = fmt::format(
      "{}{}: {}\n", style.bold(one_line(model.subject)), what.empty() ? "" : " (" + what + ")",
      style(status(model), status_counts.empty() ? "no cases" : describe_counts(status_counts)));
  if (has_modes(model) && (status_counts.size() > 1 || status_counts.contains(Status::pass) ||
                           status_counts.contains(Status::fail))) {
    out += grid_text(model, style);
  }
  out += paragraph("  ", one_line(coverage(model)));
  for (const std::string& note : notes(model)) {
    // A note that was already printed for another model is shortened.
    const size_t limit = printed.insert(note).second ? kMessageLimit : 85;
    out += paragraph("  note: ", one_line(note, limit));
  }
  std::string last_code;
  for (const FailureGroup& failure : failures(model)) {
    out += failure_text(failure, style, folder,
                        failure.code == std::exchange(last_code, failure.code));
  }
  for (const Reason& reason : reasons(model)) out += reason_text(reason, style);
  return out;
}

std::string model_line(const ModelResult& model, const AnsiStyle& style) {
  std::string detail = describe_counts(count_cases(model));
  std::string_view word = name(status(model));
  if (status(model) < Status::pass) word = "known";
  if (status(model) == Status::unsupported && !model.cases.empty()) {
    detail = one_line(model.cases.front().reason, 50);
  }
  if (is_taken_over(model)) detail += " (taken over)";
  std::string out = fmt::format(
      "{} {:34} {}\n", style(std::max(status(model), Status::pass), fmt::format("{:11}", word)),
      one_line(model.subject), detail);
  for (const std::string& note : notes_on_passes(model)) {
    out += paragraph("  note: ", one_line(note, kMessageLimit));
  }
  return out;
}

}  // namespace

std::string terminal_summary(const Report& report, bool colour,
                             const std::filesystem::path& folder) {
  const AnsiStyle style{colour};
  std::string brief;
  std::string full;
  std::set<std::string> printed;
  for (const ModelResult& model : report.models) {
    if (report.models.size() > kFewModels && counts_as(model) >= Status::pass) {
      brief += model_line(model, style);
    } else {
      full += model_text(model, printed, style, folder) + '\n';
    }
  }
  const int exit = exit_status(report);
  const Status overall =
      exit == 0 ? Status::pass : (exit == 1 ? Status::fail : Status::inconclusive);
  std::string totals = paragraph("", totals_line(report));
  if (report.models.size() > 1) totals += "models: " + describe_counts(count_models(report)) + '\n';
  return brief + (brief.empty() ? "" : "\n") + full + totals +
         style(overall, verdict_line(report)) + '\n';
}

std::string case_line(const std::string& subject, const CaseResult& result) {
  std::string detail = result.status == Status::pass ? result.cleared : result.reason;
  if (result.status == Status::fail) {
    std::set<Kind> kinds;
    std::vector<std::string> names;
    for (const Finding& finding : result.findings) {
      if (kinds.insert(finding.kind).second) names.emplace_back(name(finding.kind));
    }
    detail = fmt::format("{} ({})", join(names, ", "), cause_list(causes(result)));
  }
  std::string line = fmt::format("{:12} {}", name(result.status), one_line(subject, 100));
  if (result.compared == Compared::checkpointing) line += ' ' + label(result.mode);
  if (!detail.empty()) line += ": " + one_line(detail, 200);
  if (result.expectation != Expectation::none)
    line += fmt::format(" [{}]", name(result.expectation));
  return line;
}

std::string describe(const CaseResult& result) {
  std::string out;
  if (result.expectation != Expectation::none) out += expectation_text(result) + '\n';
  if (result.findings.empty() || result.status != Status::fail) {
    const std::string& why = result.status == Status::pass ? result.cleared : result.reason;
    out += fmt::format("{}{}{}\n", name(result.status), why.empty() ? "" : ": ", printable(why));
  }
  for (const Finding& finding : result.findings) {
    out += fmt::format("{} ({}): {}\n", name(finding.kind), name(finding.cause),
                       printable(finding.message));
    out += source_text(finding, "  ", {}) + fact_text(finding, "  ") + evidence_text(finding, "  ");
    if (!finding.remedy) continue;
    out +=
        paragraph("  ", fmt::format("remedy ({}): {}",
                                    finding.remedy->verified ? "verified" : "advice, not verified",
                                    finding.remedy->text));
    out += code_text(finding.remedy->code, "      ", {});
  }
  out += reproduce_line(result.reproduce, "");
  out.pop_back();
  return out;
}

}  // namespace gradparity
