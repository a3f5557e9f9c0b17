#include <fmt/core.h>

#include "page_assets.h"
#include "reports/grid.h"
#include "reports/html.h"
#include "reports/html_parts.h"
#include "reports/summary.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

using html::escape;

constexpr size_t kOutputLimit = 64 << 10;

/// `text` in an element, or nothing if it is empty. `open` is the tag with its attributes.
std::string element(std::string_view open, std::string_view text) {
  if (text.empty()) return "";
  return fmt::format("<{}>{}</{}>", open, escape(text), open.substr(0, open.find(' ')));
}

std::string list(const std::vector<std::string>& items) {
  std::string out;
  for (const std::string& item : items) out += element("li", item);
  return out.empty() ? "" : "<ul>" + out + "</ul>";
}

std::string command(const CaseResult& result) {
  if (result.reproduce.empty()) return "";
  return fmt::format(R"(<div class="command">{}<button>Copy</button></div>)",
                     element("pre", result.reproduce));
}

std::string grid_table(const ModelResult& model) {
  const Grid grid = grid_of(model);
  std::string out = R"(<table class="modes"><thead><tr>)";
  for (const std::string& axis : grid.axes) out += "<th>" + axis;
  for (const Grid::Column& column : grid.columns) {
    out += fmt::format("<th>{} <small>{}</small>", column.precision, column.backward);
  }
  out += "<tbody>";
  for (const Grid::Row& row : grid.rows) {
    out += "<tr>";
    for (const std::string& value : row.values) out += "<th>" + value;
    for (const CaseResult* result : row.cells) {
      out += "<td>";
      if (result == nullptr) continue;
      out +=
          fmt::format(R"(<a href="#{}">{}</a>)", html::anchor(result->mode), html::badge(*result));
    }
  }
  return out + "</table>" +
         element(R"(p class="soft")", grid.fixed.empty() ? "" : "All with " + grid.fixed + '.');
}

std::string finding_block(const Finding& finding) {
  std::string out = fmt::format(R"(<p class="message"><code>{}</code> {}</p>)", name(finding.kind),
                                escape(finding.message));
  if (!finding.file.empty() || !finding.module.empty()) {
    out += fmt::format(R"(<div class="source"><div>{} {}</div>)", escape(location(finding)),
                       element("b", finding.module.empty() ? "" : "in " + finding.module));
    if (!finding.source.empty()) {
      out += fmt::format("<pre><i>{}</i>{}</pre>", finding.line, escape(one_line(finding.source)));
    }
    out += "</div>";
  }
  std::vector<std::string> sentences = fact_sentences(finding);
  add_new(sentences, finding.evidence);
  out += list(sentences);
  if (!finding.script.empty()) {
    out += fmt::format(R"(<p class="soft">In plain PyTorch: <a href="../{0}">{0}</a></p>)",
                       escape(finding.script));
  }
  if (finding.tensors.empty()) return out;
  return out + element(R"(p class="soft")", "Tensors: " + some_of(finding.tensors, 6));
}

std::string remedy_code(const FailureGroup& failure) {
  if (!failure.code.empty()) return element("pre", failure.code);
  const std::string_view example = entry(failure.cause).code;
  return example.empty() ? "" : element(R"(p class="soft")", "Such as:") + element("pre", example);
}

std::string failure_card(const FailureGroup& failure) {
  const CauseEntry& cause = entry(failure.cause);
  std::string findings;
  for (const Finding* finding : failure.findings) findings += finding_block(*finding);
  const std::string nearest =
      failure.nearest_pass.empty()
          ? "No mode of this run passes."
          : "The nearest mode that passes has " + element("code", failure.nearest_pass) + '.';
  return fmt::format(
      fmt::runtime(html::assets::failure_html), fmt::arg("cause", name(failure.cause)),
      fmt::arg("tone", failure.known ? "known" : "fail"), fmt::arg("title", escape(cause.title)),
      fmt::arg("modes", escape(failure.modes)), fmt::arg("nearest", nearest),
      fmt::arg("expectation", element(R"(p class="expectation")", failure.expectation)),
      fmt::arg("mechanism", escape(cause.mechanism)), fmt::arg("findings", findings),
      fmt::arg("proof", html::badge(failure.verified ? "pass" : "inconclusive", failure.proof)),
      fmt::arg("remedy", escape(failure.remedy)), fmt::arg("code", remedy_code(failure)),
      fmt::arg("command", command(*failure.example)));
}

std::string reason_card(const Reason& reason) {
  return fmt::format(R"(<section class="card"><p>{} In {}.</p>{}{}</section>)",
                     html::badge(*reason.example), escape(reason.modes),
                     element(R"(p class="message")", reason.text), command(*reason.example));
}

std::string case_details(const CaseResult& result) {
  std::string brief = result.status == Status::fail ? cause_list(causes(result)) : result.cleared;
  if (!judged(result)) brief = one_line(result.reason, 80);
  std::string out = fmt::format(
      R"(<details id="{}"><summary>{}<code>{}</code><span class="soft">{}</span></summary>)",
      html::anchor(result.mode), html::badge(result), label(result.mode), escape(brief));
  out += element(R"(p class="expectation")", expectation_text(result));
  out += element(R"(p class="message")", result.reason);
  if (judged(result)) {
    out += fmt::format("<p>Gradients: {} compared, {} wrong, {} missing, {} unused. {}.",
                       result.grads.compared, result.grads.wrong, result.grads.missing,
                       result.grads.unused, counted(result.regions, "region"));
    if (result.memory) {
      out += fmt::format(" Memory held: {} against the control's {}.",
                         byte_size(result.memory->checkpointed), byte_size(result.memory->control));
    }
    out += "</p>";
  }
  for (const Finding& finding : result.findings) out += finding_block(finding);
  return out + list(result.notes) + element("pre", tail(result.output, kOutputLimit)) +
         command(result) + "</details>\n";
}

std::string section(std::string_view heading, std::string_view markup) {
  return markup.empty() ? "" : fmt::format("<h2>{}</h2>{}", heading, markup);
}

std::string card(std::string_view markup) {
  return markup.empty() ? "" : fmt::format(R"(<div class="card">{}</div>)", markup);
}

}  // namespace

std::string html_model(const Report& report, const ModelResult& model) {
  const std::string_view word = name(status(model));
  std::vector<std::string> about{describe_counts(count_cases(model))};
  if (!identity(model).empty()) about.insert(about.begin(), identity(model));
  std::string body = fmt::format(
      R"(<nav><a href="../index.html">← All models</a></nav><h1>{} {}</h1><p class="soft">{}</p>)",
      escape(model.subject), html::badge(word, word), escape(join(about, " · ")));

  std::vector<std::string> remarks = notes(model);
  remarks.insert(remarks.begin(), coverage(model));
  body += card((model.cases.empty() ? "" : grid_table(model)) + list(remarks));

  std::string failed;
  for (const FailureGroup& failure : failures(model)) failed += failure_card(failure);
  std::string other;
  for (const Reason& reason : reasons(model)) other += reason_card(reason);
  std::string cases;
  for (const CaseResult& result : model.cases) cases += case_details(result);
  body +=
      section("Failures", failed) + section("Other results", other) +
      section("Gradient error by layer", card(html::error_plot(model))) +
      section("Memory held between forward and backward", card(html::memory_plot(model))) +
      section("Every case", cases.empty() ? "" : R"(<div class="card cases">)" + cases + "</div>") +
      section("Config", element("pre", model.config)) +
      section("Output while it was built", element("pre", tail(model.output, kOutputLimit)));
  return html::page(model.subject + " · gradparity", body, report);
}

}  // namespace gradparity
