#include "engine/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "engine/deltas.h"
#include "engine/effect.h"
#include "engine/rounding.h"
#include "engine/structure.h"
#include "engine/tally.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

/// A gradient that is gone, or an integer that differs, is a fault only if chance cannot do it.
/// Drops those that do not repeat, and gives the reason for doubt if there were any.
std::string drop_chance(Lab& lab, const Trial& trial, Deltas& faults) {
  if (faults.empty()) return "";
  const Run& control = lab.run(control_of(trial));
  Trial again = trial;
  again.repeat = 1;
  if (digest(lab.run(control_of(again))) == digest(control)) return "";
  const size_t before = faults.size();
  for (; again.repeat <= 3; ++again.repeat) {
    const auto repeated = by_key(deltas(lab.run(control_of(again)), lab.run(again)));
    const auto own = by_key(deltas(control, lab.run(control_of(again))));
    std::erase_if(faults, [&](const Delta& fault) {
      return !repeated.contains(fault.key) || repeated.at(fault.key).relation != fault.relation ||
             (own.contains(fault.key) && is_plain_fault(own.at(fault.key)));
    });
  }
  return faults.size() == before
             ? ""
             : "the control differs from itself, so the subject has randomness that no seed fixes";
}

/// Equal gradients prove nothing if those of the checkpointed modules are all zero.
std::string lack_of_signal(const Observation& run, const Signal& found) {
  if (!found.finite) return "the control's loss or gradients are not finite";
  if (found.non_zero.empty()) return "no gradient carries a signal: each is zero or absent";
  std::set<std::string> inside;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) {
      if (checkpoint_around(step, call.span) >= 0) inside.insert(run.path(call.module));
    }
  }
  const auto checkpointed = [&](const std::string& name) {
    return inside.contains(parent_of(name));
  };
  if (std::ranges::any_of(found.zero, checkpointed) &&
      std::ranges::none_of(found.non_zero, checkpointed)) {
    return "no gradient carries a signal: each one inside the regions is zero, as happens behind "
           "a layer that starts at zero";
  }
  return "";
}

Finding crash(const Run& run) {
  const Failure& failure = *run.failure;
  return {.kind = Kind::crash,
          .message = "only the checkpointed run " + failure_words(run),
          .module = run.main().path(failure.module),
          .file = failure.site.file,
          .line = failure.site.line};
}

void add_disagreement(const Run& control, const Run& run, CaseResult& result) {
  if (run.ranks.size() < 2 || run.failure || !result.findings.empty()) return;
  std::vector<std::string> names = disagreements(run);
  const std::vector<std::string> anyway = disagreements(control);
  std::erase_if(names, [&](const auto& name) { return std::ranges::binary_search(anyway, name); });
  if (names.empty()) return;
  result.grads.wrong = static_cast<int>(names.size());
  result.findings.push_back({.kind = Kind::wrong_grad,
                             .message = fmt::format("the ranks disagree on {} of the gradients, "
                                                    "such as {}",
                                                    names.size(), names.front()),
                             .tensors = names});
}

}  // namespace

bool is_plain_fault(const Delta& delta) {
  return delta.relation != Relation::equal && delta.relation != Relation::unused &&
         delta.relation != Relation::differs;
}

bool has_kind(const CaseResult& result, Kind kind) {
  return std::ranges::count(result.findings, kind, &Finding::kind) > 0;
}

std::string failure_words(const Run& run) {
  const Failure& failure = *run.failure;
  if (failure.ending == Ending::no_room) return "runs out of room: " + failure.message;
  std::string text = failure.ending == Ending::died   ? "dies"
                     : failure.ending == Ending::hung ? "hangs"
                                                      : "raises";
  if (run.ranks.size() > 1) text += fmt::format(" on rank {}", failure.rank);
  if (failure.step >= 0) {
    text += fmt::format(" in the {} of step {}", failure.backward ? "backward" : "forward",
                        failure.step + 1);
  }
  return text + ": " + failure.message;
}

CaseResult judge(Lab& lab, const Trial& trial) {
  CaseResult result{trial.mode};
  const Run& control = lab.run(control_of(trial));
  const Run& run = lab.run(trial);
  if (control.failure) {
    result.reason = "the control " + failure_words(control);
    return result;
  }
  if (run.failure && run.failure->ending == Ending::no_room) {
    result.reason = "it " + failure_words(run);
    return result;
  }
  if (run.failure && run.failure->ending == Ending::unsupported) {
    result.status = Status::unsupported;
    result.reason = run.failure->message;
    return result;
  }
  const Effect effect = judge_effect(lab, trial);
  if (!effect.unsupported.empty()) {
    result.status = Status::unsupported;
    result.reason = effect.unsupported;
    return result;
  }

  const Deltas all = deltas(control, run);
  Deltas faults;
  Deltas differing;
  for (const Delta& delta : all) {
    if (is_plain_fault(delta)) faults.push_back(delta);
    if (delta.relation == Relation::differs) differing.push_back(delta);
  }
  std::string doubt;
  Explanation explanation;
  if (run.failure) {
    result.findings.push_back(crash(run));
  } else {
    doubt = drop_chance(lab, trial, faults);
    explanation = explain_differences(lab, trial, differing);
  }
  for (const Delta& delta : differing) {
    if (explanation.faults.contains(delta.key)) faults.push_back(delta);
  }
  result.grads = count_gradients(all, faults);
  result.layers = layer_errors(all, trial.layout.blocks);
  for (Finding& finding : findings_of(faults, result.grads, explanation.proof)) {
    result.findings.push_back(std::move(finding));
  }
  add_disagreement(control, run, result);
  for (const Finding& finding : effect.findings) {
    // A region that backward never enters is not recomputed either: that is the same fault.
    if (finding.kind != Kind::ineffective || !has_kind(result, Kind::missing_grad)) {
      result.findings.push_back(finding);
    }
  }
  result.notes = effect.notes;
  if (!result.findings.empty()) {
    result.status = Status::fail;
    return result;
  }

  const Signal found = signal(control);
  for (const std::string& reason :
       {lack_of_signal(run.main(), found), doubt, explanation.doubt, effect.doubt}) {
    if (result.reason.empty()) result.reason = reason;
  }
  result.status = result.reason.empty() ? Status::pass : Status::inconclusive;
  if (result.status == Status::pass) result.cleared = explanation.cleared;
  // A few are always zero, such as a key bias in a coarse type.
  if (result.status == Status::pass && 4 * found.zero.size() > found.non_zero.size()) {
    result.notes.push_back(
        fmt::format("{} gradients are zero on both sides and so show nothing, such as {}",
                    found.zero.size(), found.zero.front()));
  }
  return result;
}

}  // namespace gradparity
