#include "reports/compatibility.h"

#include <fmt/core.h>

#include <algorithm>

#include "reports/markdown.h"
#include "reports/mode_pattern.h"
#include "reports/summary.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

using Subjects = std::vector<std::string>;

std::string totals_table(const Report& report) {
  StatusCounts models = count_models(report);
  StatusCounts cases = count_cases(report);
  std::string out = "| Status | Models | Cases |\n| --- | ---: | ---: |\n";
  for (const Status status : every<Status>()) {
    out += fmt::format("| {} | {} | {} |\n", name(status), models[status], cases[status]);
  }
  return out + fmt::format("| all | {} | {} |\n\n", total(models), total(cases));
}

std::string axes_line(const Report& report) {
  std::vector<std::string> axes;
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    std::set<Enum> seen;
    for (const ModelResult& model : report.models) {
      for (const CaseResult& result : model.cases) seen.insert(result.mode.*axis);
    }
    std::vector<std::string> values;
    values.reserve(seen.size());
    for (const Enum value : seen) values.emplace_back(name(value));
    if (!seen.empty()) axes.push_back(fmt::format("--{} {}", Names<Enum>::what, join(values, ",")));
  });
  return axes.empty() ? "" : fmt::format("The modes are `{}`.\n\n", join(axes, " "));
}

std::string failing(const Report& report) {
  // Within a cause, models that fail in the same modes share a row.
  std::map<Cause, std::map<std::string, Subjects>> rows;
  std::map<Cause, size_t> counts;
  for (const ModelResult& model : report.models) {
    // Modes that were not judged would split the rows and tell nothing about the cause.
    std::set<Mode> among;
    std::map<Cause, std::set<Mode>> failed;
    for (const CaseResult& result : model.cases) {
      if (judged(result)) among.insert(result.mode);
      if (result.status != Status::fail) continue;
      for (const Cause cause : causes(result)) failed[cause].insert(result.mode);
    }
    for (const auto& [cause, modes] : failed) {
      rows[cause][describe_modes(modes, among)].push_back(markdown_text(model.subject));
      ++counts[cause];
    }
  }
  std::vector<std::pair<Cause, size_t>> order(counts.begin(), counts.end());
  std::ranges::stable_sort(order, std::greater{}, &std::pair<Cause, size_t>::second);

  std::string out = order.empty() ? "No model fails.\n\n" : "";
  for (const auto& [cause, count] : order) {
    out += fmt::format("### {}: {}\n\n{}. {}\n\n| Fails in | Models |\n| --- | --- |\n",
                       name(cause), counted(count, "model"), markdown_text(entry(cause).title),
                       markdown_text(entry(cause).remedy));
    for (const auto& [modes, subjects] : rows[cause]) {
      out += fmt::format("| {} | {} |\n", markdown_text(modes), join(subjects, ", "));
    }
    out += '\n';
  }
  return out;
}

/// The reason without the model's own names, so that models with one reason share a row.
std::string common_reason(const ModelResult& model) {
  const auto first = std::ranges::find(model.cases, status(model), &CaseResult::status);
  if (first == model.cases.end()) return "no cases";
  std::string reason = one_line(first->reason);
  for (const std::string& own : {model.subject, model.model_class}) {
    const size_t at = own.empty() ? std::string::npos : reason.find(own + ' ');
    if (at == 0) reason.replace(at, own.size(), "the model");
  }
  return one_line(reason, 200);
}

std::string not_judged(const Report& report) {
  std::map<std::pair<Status, std::string>, Subjects> rows;
  for (const ModelResult& model : report.models) {
    if (status(model) == Status::pass || status(model) == Status::fail) continue;
    std::string subject = markdown_text(model.subject);
    if (const size_t passed = count_cases(model)[Status::pass]) {
      subject += fmt::format(" ({} of {} cases pass)", passed, model.cases.size());
    }
    rows[{status(model), common_reason(model)}].push_back(subject);
  }
  if (rows.empty()) return "Every model was judged.\n\n";
  std::string out = "| Status | Reason | Models |\n| --- | --- | --- |\n";
  for (const auto& [key, subjects] : rows) {
    out += fmt::format("| {} | {} | {} |\n", name(key.first), markdown_text(key.second),
                       join(subjects, ", "));
  }
  return out + '\n';
}

std::string passing(const Report& report) {
  Subjects subjects;
  for (const ModelResult& model : report.models) {
    if (status(model) == Status::pass) subjects.push_back(markdown_text(model.subject));
  }
  return subjects.empty() ? "No model passes.\n" : paragraph("", join(subjects, ", "));
}

}  // namespace

std::string compatibility_markdown(const Report& report) {
  StatusCounts models = count_models(report);
  return fmt::format(
      "<!-- {} -->\n# Compatibility\n\n"
      "Of {}, {} were judged: {} pass in every mode that they support, and {} fail in at least "
      "one.\n`gradparity report DIR --format compatibility` makes this page from a run.\n\n"
      "## Totals\n\n{}{}## Versions\n\n{}\n## Failing models by cause\n\n"
      "`gradparity explain CAUSE` gives the mechanism of each. A model can have several causes.\n\n"
      "{}## Models not judged\n\n{}## Passing models\n\n{}",
      kGeneratedMark, counted(report.models.size(), "model"),
      models[Status::pass] + models[Status::fail], models[Status::pass], models[Status::fail],
      totals_table(report), axes_line(report), markdown_environment(report), failing(report),
      not_judged(report), passing(report));
}

}  // namespace gradparity
