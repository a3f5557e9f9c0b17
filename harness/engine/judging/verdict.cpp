#include "judging/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "judging/deltas.h"
#include "judging/effect.h"
#include "judging/findings.h"
#include "judging/recomputation.h"
#include "judging/region_signal.h"
#include "judging/rounding.h"
#include "judging/state_drift.h"
#include "judging/survey.h"
#include "recording/thresholds.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

/// A gradient that is gone, or an integer that differs, is a fault only if chance cannot do it.
/// Drops those that do not repeat, and gives the reason for doubt if there were any.
std::string drop_chance(TrialCache& trials, const Trial& trial, Deltas& faults) {
  if (faults.empty()) return "";
  const Run& control = trials.run(control_of(trial));
  Trial again = trial;
  again.repeat = 1;
  if (hash_tensors(trials.run(control_of(again))) == hash_tensors(control)) return "";
  const size_t before = faults.size();
  for (; again.repeat <= thresholds::kRepeatsAgainstChance; ++again.repeat) {
    const auto repeated = by_key(deltas(trials.run(control_of(again)), trials.run(again)));
    const auto own = by_key(deltas(control, trials.run(control_of(again))));
    std::erase_if(faults, [&](const Delta& fault) {
      return !repeated.contains(fault.key) || repeated.at(fault.key).relation != fault.relation ||
             (own.contains(fault.key) && is_plain_fault(own.at(fault.key)));
    });
  }
  return faults.size() == before
             ? ""
             : "the control differs from itself, so the subject has randomness that no seed fixes";
}

Finding crash(const Run& run) {
  const Failure& failure = *run.failure;
  return {.kind = Kind::crash,
          .message = "only the checkpointed run " + describe_failure(run),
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

/// Compares every tensor, and adds the counts and the findings. Gives the reasons for doubt.
std::vector<std::string> compare_tensors(TrialCache& trials, const Trial& trial,
                                         CaseResult& result) {
  const Run& control = trials.run(control_of(trial));
  const Run& run = trials.run(trial);
  Deltas all = deltas(control, run);
  result.notes = drop_incidental_state(trials, trial, all);
  Deltas faults;
  Deltas differing;
  for (const Delta& delta : all) {
    if (is_plain_fault(delta)) faults.push_back(delta);
    if (delta.relation == Relation::differs) differing.push_back(delta);
  }
  std::string chance;
  Explanation explanation;
  if (run.failure) {
    result.findings.push_back(crash(run));
  } else {
    chance = drop_chance(trials, trial, faults);
    explanation = explain_differences(trials, trial, differing);
  }
  for (const Delta& delta : differing) {
    if (explanation.faults.contains(delta.key)) faults.push_back(delta);
  }
  result.grads = count_gradients(all, faults);
  result.layers = layer_errors(all, trial.layout.blocks);
  const bool gradients_right = !run.failure && chance.empty() && explanation.doubt.empty();
  for (Finding& finding : findings_of(faults, result.grads, explanation.proof)) {
    result.findings.push_back(std::move(finding));
  }
  add_disagreement(control, run, result);
  if (gradients_right && result.findings.size() == 1 && has_kind(result, Kind::state_drift)) {
    result.findings.front().message += "; the gradients themselves are right in these steps";
  }
  result.cleared = explanation.cleared;
  add_new(result.notes, explanation.notes);
  return {chance, explanation.doubt};
}

/// A fault that both sides share is invisible to the comparison, so only this can find it.
void judge_without_control(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const auto changed =
      result.findings.empty() ? find_changed_recomputation(trials, trial) : std::nullopt;
  if (!changed) return;
  result.findings.push_back(
      {.kind = changed->in_place && !changed->in_graph ? Kind::state_drift : Kind::wrong_grad,
       .message = "the recomputation differs from its forward: " + changed->description});
}

void note_zero_gradients(const Run& control, CaseResult& result) {
  const GradientStats found = signal(control);
  // A few are always zero, such as a key bias in a coarse type.
  if (4 * found.zero.size() <= found.non_zero.size()) return;
  result.notes.push_back(
      fmt::format("{} gradients are zero on both sides and so show nothing, such as {}",
                  found.zero.size(), found.zero.front()));
}

}  // namespace

bool is_plain_fault(const Delta& delta) {
  return delta.relation != Relation::equal && delta.relation != Relation::unused &&
         delta.relation != Relation::differs;
}

bool has_kind(const CaseResult& result, Kind kind) {
  return std::ranges::count(result.findings, kind, &Finding::kind) > 0;
}

std::string describe_failure(const Run& run) {
  const Failure& failure = *run.failure;
  if (failure.kind == FailureKind::out_of_resources) return "runs out of room: " + failure.message;
  if (failure.kind == FailureKind::killed)
    return "was killed from outside, twice: " + failure.message;
  if (failure.kind == FailureKind::internal)
    return "met a fault in gradparity itself: " + failure.message;
  std::string text = failure.kind == FailureKind::died   ? "dies"
                     : failure.kind == FailureKind::hung ? "hangs"
                                                         : "raises";
  if (run.ranks.size() > 1) text += fmt::format(" on rank {}", failure.rank);
  if (failure.step >= 0) {
    text += fmt::format(" in the {} of step {}", failure.backward ? "backward" : "forward",
                        failure.step + 1);
  }
  return text + ": " + failure.message;
}

CaseResult judge(TrialCache& trials, const Trial& trial) {
  CaseResult result{trial.mode};
  const Run& control = trials.run(control_of(trial));
  const Run& run = trials.run(trial);
  if (control.failure) {
    result.reason = "the control " + describe_failure(control);
    return result;
  }
  if (run.failure && run.failure->kind == FailureKind::unsupported) {
    result.status = Status::unsupported;
    result.reason = run.failure->message;
    return result;
  }
  if (run.failure && !is_subjects_fault(run.failure->kind)) {
    result.reason = "the checkpointed run " + describe_failure(run);
    return result;
  }
  const Effect effect = judge_effect(trials, trial);
  if (!effect.unsupported.empty()) {
    result.status = Status::unsupported;
    result.reason = effect.unsupported;
    return result;
  }

  std::vector<std::string> doubts = compare_tensors(trials, trial, result);
  const auto unclean = checkpointing_in_control(control, trial.layout.disabling);
  if (unclean) judge_without_control(trials, trial, result);
  for (const Finding& finding : effect.findings) {
    // A region that backward never enters is not recomputed either: that is the same fault.
    if (finding.kind != Kind::ineffective || !(has_kind(result, Kind::missing_grad) || unclean)) {
      result.findings.push_back(finding);
    }
  }
  add_new(result.notes, effect.notes);
  const std::string cleared = std::exchange(result.cleared, "");
  if (!result.findings.empty()) {
    result.status = Status::fail;
    return result;
  }

  if (unclean) doubts.insert(doubts.begin(), "no clean control could be had, since " + *unclean);
  doubts.insert(doubts.begin(), lack_of_signal(control, run).value_or(""));
  doubts.push_back(effect.doubt);
  if (!trial.move_weights) {
    doubts.emplace_back(
        "even without checkpointing it fails once its weights have moved a little, "
        "as any optimizer would move them");
  }
  const auto doubt = std::ranges::find_if_not(doubts, &std::string::empty);
  if (doubt != doubts.end()) {
    result.status = Status::inconclusive;
    result.reason = *doubt;
    return result;
  }
  result.status = Status::pass;
  result.cleared = cleared;
  note_zero_gradients(control, result);
  return result;
}

}  // namespace gradparity
