#include "reports/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "reports/mode_pattern.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Cases = std::vector<const CaseResult*>;

std::string touched(const Cases& cases, const ModelResult& model) {
  if (compares_port(model)) return "the comparison with the reference";
  if (!has_modes(model)) return "the command";
  if (cases.size() == model.cases.size()) {
    return cases.size() == 1 ? "the only case" : fmt::format("all {} cases", cases.size());
  }
  std::set<Mode> modes;
  for (const CaseResult* result : cases) modes.insert(result->mode);
  return fmt::format("{} of {} cases: {}", cases.size(), model.cases.size(),
                     describe_modes(modes, modes_of(model)));
}

/// The flags that turn `from` into the closest passing mode. Of equally close ones it takes another
/// variant first, since that leaves the training itself as it is.
std::string nearest_pass(const Mode& from, const ModelResult& model) {
  const std::vector<AxisValue> before = axis_values(from);
  std::vector<std::string> best;
  std::pair<size_t, bool> fewest{SIZE_MAX, true};
  for (const CaseResult& result : model.cases) {
    if (result.status != Status::pass) continue;
    const std::vector<AxisValue> after = axis_values(result.mode);
    std::vector<std::string> flags;
    for (size_t i = 0; i < after.size(); ++i) {
      if (after[i].value == before[i].value) continue;
      flags.push_back(fmt::format("--{} {}", after[i].axis, after[i].value));
    }
    const std::pair distance{flags.size(), result.mode.checkpoint == from.checkpoint};
    if (distance < fewest) std::tie(fewest, best) = std::pair{distance, flags};
  }
  return join(best, " ");
}

bool proven(const Finding& finding) { return finding.remedy && finding.remedy->verified; }

void choose_findings(FailureGroup& failure) {
  std::vector<std::pair<const CaseResult*, const Finding*>> all;
  for (const CaseResult* result : failure.cases) {
    for (const Finding& finding : result->findings) {
      if (finding.cause == failure.cause) all.emplace_back(result, &finding);
    }
  }
  std::ranges::stable_sort(all, std::greater{}, [](const auto& found) {
    const auto& [result, finding] = found;
    return std::tuple{result->expectation != Expectation::known, proven(*finding),
                      finding->line > 0};
  });
  failure.example = all.empty() ? failure.cases.front() : all.front().first;
  for (const auto& found : all) {
    const Finding& next = *found.second;
    const auto repeats = [&](const Finding* listed) {
      return listed->kind == next.kind &&
             (next.file.empty() || location(*listed) == location(next));
    };
    if (std::ranges::none_of(failure.findings, repeats)) failure.findings.push_back(&next);
  }
}

void choose_remedy(FailureGroup& failure) {
  const auto offered = std::ranges::find_if(failure.findings,
                                            [](const Finding* f) { return f->remedy.has_value(); });
  const Remedy remedy = offered != failure.findings.end()
                            ? *(*offered)->remedy
                            : Remedy{std::string(entry(failure.cause).remedy), false};
  const size_t fixed = std::ranges::count_if(failure.cases, [&](const CaseResult* result) {
    return std::ranges::any_of(result->findings, [&](const Finding& f) {
      return f.cause == failure.cause && proven(f) && f.remedy->code == remedy.code;
    });
  });
  failure.remedy = remedy.text;
  failure.code = remedy.code;
  if (!failure.findings.empty()) failure.script = failure.findings.front()->script;
  failure.verified = remedy.verified;
  failure.proof = remedy.verified ? "verified" : "advice, not verified";
  if (remedy.verified && fixed < failure.cases.size()) {
    failure.proof += fmt::format(" in {} of {} cases", fixed, failure.cases.size());
  }
}

}  // namespace

std::vector<FailureGroup> failures(const ModelResult& model) {
  std::map<Cause, Cases> by_cause;
  for (const CaseResult& result : model.cases) {
    if (result.status != Status::fail) continue;
    for (const Cause cause : causes(result)) by_cause[cause].push_back(&result);
  }
  std::vector<FailureGroup> all;
  for (const auto& [cause, cases] : by_cause) {
    FailureGroup failure{.cause = cause, .cases = cases, .modes = touched(cases, model)};
    choose_findings(failure);
    choose_remedy(failure);
    failure.nearest_pass = nearest_pass(failure.example->mode, model);
    failure.expectation = expectation_text(*failure.example);
    Cases unexpected = cases;
    std::erase_if(unexpected,
                  [](auto* result) { return result->expectation == Expectation::known; });
    failure.known = unexpected.empty();
    if (!failure.known && unexpected.size() < cases.size()) {
      failure.expectation += fmt::format(" ({}); known in the others", touched(unexpected, model));
    }
    all.push_back(std::move(failure));
  }
  return all;
}

std::vector<Reason> reasons(const ModelResult& model) {
  std::map<std::tuple<Status, std::string, std::string>, Cases> groups;
  for (const CaseResult& result : model.cases) {
    if (result.expectation == Expectation::unexpected_pass) {
      groups[{Status::fail, "unexpected pass", expectation_text(result)}].push_back(&result);
    } else if (!judged(result)) {
      const std::string known = result.expectation == Expectation::known ? "known " : "";
      groups[{result.status, known + std::string(name(result.status)), result.reason}].push_back(
          &result);
    }
  }
  std::vector<Reason> all;
  all.reserve(groups.size());
  for (const auto& [key, cases] : groups) {
    all.push_back({cases.front(), std::get<1>(key), std::get<2>(key), touched(cases, model)});
  }
  return all;
}

std::vector<std::string> notes(const ModelResult& model) {
  std::vector<std::string> all;
  if (is_taken_over(model)) all.emplace_back("taken over from an earlier report");
  add_new(all, model.notes);
  for (const CaseResult& result : model.cases) add_new(all, result.notes);
  return all;
}

bool compares_port(const ModelResult& model) {
  return model.cases.size() == 1 && model.cases.front().compared == Compared::port;
}

bool has_modes(const ModelResult& model) {
  return model.cases.empty() || model.cases.front().compared == Compared::checkpointing;
}

std::string coverage(const ModelResult& model) {
  if (compares_port(model)) {
    const CaseResult& result = model.cases.front();
    return counted(result.grads.compared, "gradient") + " compared" +
           (result.cleared.empty() ? "" : ": " + result.cleared);
  }
  const CaseResult* shown = nullptr;
  std::vector<std::string> uncovered;
  std::vector<std::string> unreached;
  const auto priority = [](const CaseResult& result) {
    return std::tuple{result.status == Status::pass, result.memory.has_value(), result.regions > 0};
  };
  for (const CaseResult& result : model.cases) {
    if (!judged(result)) continue;
    if (shown == nullptr || priority(result) > priority(*shown)) shown = &result;
    add_new(uncovered, result.uncovered);
    add_new(unreached, result.unreached);
  }
  if (shown == nullptr) return "";
  std::vector<std::string> parts;
  if (const auto& held = shown->memory; held && held->control > 0) {
    parts.push_back(fmt::format(
        "memory held {} -> {} ({:.0f}%)", byte_size(held->control), byte_size(held->checkpointed),
        100 * static_cast<double>(held->checkpointed) / static_cast<double>(held->control)));
    if (held->control_peak > 0) {
      parts.push_back(fmt::format("peak {} -> {}", byte_size(held->control_peak),
                                  byte_size(held->checkpointed_peak)));
    }
  }
  parts.push_back(counted(shown->regions, "region"));
  if (!uncovered.empty()) parts.push_back("not in any region: " + some_of(uncovered));
  if (!unreached.empty()) parts.push_back("never reached: " + some_of(unreached));
  return join(parts, "; ");
}

std::string identity(const ModelResult& model) {
  std::vector<std::string> parts;
  if (!model.model_class.empty()) parts.push_back(model.model_class);
  if (model.parameters > 0) {
    std::string digits = std::to_string(model.parameters);
    for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
    parts.push_back(digits + " parameters");
  }
  return join(parts, ", ");
}

std::string location(const Finding& finding) {
  if (finding.file.empty() || finding.line == 0) return finding.file;
  return fmt::format("{}:{}", finding.file, finding.line);
}

std::vector<std::string> fact_sentences(const Finding& finding) {
  static constexpr std::array<const char*, Names<FactKind>::values.size()> kHeadings{
      "The two forwards differ", "The recomputation differs from its forward",
      "The graph is cut",        "The backward differs",
      "An operator refuses",     "Checkpointing does not run as asked"};
  if (!finding.fact) return {};
  std::vector<std::string> sentences = finding.fact->origin;
  sentences.insert(sentences.begin(),
                   fmt::format("{}: {}.", kHeadings.at(static_cast<size_t>(finding.fact->kind)),
                               finding.fact->text));
  return sentences;
}

std::string expectation_text(const CaseResult& result) {
  const std::string expected = cause_list(result.expected_causes);
  switch (result.expectation) {
    case Expectation::none:
      break;
    case Expectation::known:
      return "known: the expectations list it";
    case Expectation::new_failure:
      return "new failure: the expectations do not list it";
    case Expectation::changed_cause:
      return fmt::format("changed cause: expected {}, found {}", expected,
                         cause_list(causes(result)));
    case Expectation::changed_kinds:
      return "changed kinds: the expectations list the cause with other findings than " +
             findings_list(result);
    case Expectation::unexpected_pass:
      return fmt::format("it passes, but the expectations list it{}{}: update them",
                         expected.empty() ? "" : " as failing with ", expected);
  }
  return "";
}

std::string cause_list(const std::vector<Cause>& causes) {
  std::vector<std::string> names;
  names.reserve(causes.size());
  for (const Cause cause : causes) names.emplace_back(name(cause));
  return join(names, ", ");
}

std::string findings_list(const CaseResult& result) {
  std::vector<std::string> parts;
  for (const Cause cause : causes(result)) {
    std::vector<std::string> kinds;
    for (const Kind kind : kinds_with(result, cause)) kinds.emplace_back(name(kind));
    parts.push_back(std::string(name(cause)) + (kinds.empty() ? "" : ": " + join(kinds, ", ")));
  }
  return join(parts, "; ");
}

std::vector<std::string> notes_on_passes(const ModelResult& model) {
  std::vector<std::string> all;
  for (const CaseResult& result : model.cases) {
    if (result.status == Status::pass) add_new(all, result.notes);
  }
  return all;
}

std::set<Mode> modes_of(const ModelResult& model) {
  std::set<Mode> modes;
  for (const CaseResult& result : model.cases) modes.insert(result.mode);
  return modes;
}

}  // namespace gradparity
