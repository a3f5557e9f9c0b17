#include "judging/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "judging/compiled_graphs.h"
#include "judging/control_search.h"
#include "judging/deltas.h"
#include "judging/findings.h"
#include "judging/recomputation.h"
#include "judging/region_signal.h"
#include "judging/rounding.h"
#include "judging/state_drift.h"
#include "recording/thresholds.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

/// A missing gradient or an unequal integer is a fault only if randomness cannot explain it. Drops
/// those that do not recur in repeats, and returns whether there were any.
bool drop_chance(TrialCache& trials, const Comparison& comparison, Deltas& faults) {
  const Run& baseline = trials.run(comparison.baseline);
  if (faults.empty() || hash_tensors(trials.run(against_repeat(comparison.baseline).candidate)) ==
                            hash_tensors(baseline))
    return false;
  const size_t before = faults.size();
  for (int repeat = 1; repeat <= thresholds::kRepeatsAgainstChance; ++repeat) {
    const auto repeated = by_key(
        comparison.on_both_sides([&](Trial& trial) { trial.repeat = repeat; }).compare(trials));
    const auto own = by_key(against_repeat(comparison.baseline, repeat).compare(trials));
    std::erase_if(faults, [&](const Delta& fault) {
      return !repeated.contains(fault.key) || repeated.at(fault.key).relation != fault.relation ||
             (own.contains(fault.key) && is_plain_fault(own.at(fault.key)));
    });
  }
  return faults.size() < before;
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

/// Adds the counts, the findings and the measurements. Gives why some differences stay undecided.
std::optional<std::string> compare_tensors(TrialCache& trials, const Comparison& comparison,
                                           CaseResult& result) {
  const Run& run = trials.run(comparison.candidate);
  Deltas all = comparison.compare(trials);
  result.notes = drop_incidental_state(trials, comparison, all);
  Deltas faults;
  std::ranges::copy_if(all, std::back_inserter(faults), is_plain_fault);

  Explanation explanation;
  if (run.failure) {
    result.findings.push_back(crash(run));
  } else {
    const bool by_chance = drop_chance(trials, comparison, faults);
    explanation = explain_differences(trials, comparison, all);
    if (by_chance) explanation.undecided = kUnseededRandomness;
  }
  std::ranges::copy_if(all, std::back_inserter(faults), [&](const Delta& delta) {
    return delta.relation == Relation::differs && explanation.faults.contains(delta.key);
  });

  result.grads = count_gradients(all, faults);
  result.layers = layer_errors(all, comparison.candidate.layout.blocks);
  result.experiments = explanation.measurements;
  add_new(result.notes, explanation.notes);
  std::ranges::move(findings_of(faults, result.grads, explanation.measurements),
                    std::back_inserter(result.findings));
  add_disagreement(trials.run(comparison.baseline), run, result);
  if (!explanation.undecided && result.findings.size() == 1 &&
      has_kind(result, Kind::state_drift)) {
    result.findings.front().message += "; the gradients themselves are right in these steps";
  }
  // Equal values among the rest say nothing about a gradient that is missing.
  if (!result.findings.empty()) std::erase(result.experiments, Measurement{Experiment::equal_bits});
  return explanation.undecided;
}

/// A fault that both sides share is invisible to the comparison, so only this can find it.
void judge_without_control(TrialCache& trials, const Comparison& comparison, CaseResult& result) {
  const auto changed = find_changed_recomputation(trials, comparison);
  if (!changed) return;
  result.findings.push_back(
      {.kind = changed->in_place && !changed->in_graph ? Kind::state_drift : Kind::wrong_grad,
       .message = "the recomputation differs from its forward: " + changed->description});
}

/// The result if a trial ended in a way that says nothing about checkpointing.
std::optional<CaseResult> unjudged(const Run& baseline, const Run& candidate) {
  if (baseline.failure)
    return CaseResult{.reason = "the baseline without checkpointing " + describe_failure(baseline)};
  if (!candidate.failure || is_subjects_fault(candidate.failure->kind)) return {};
  if (candidate.failure->kind == FailureKind::unsupported) {
    return CaseResult{.status = Status::unsupported, .reason = candidate.failure->message};
  }
  return CaseResult{.reason = "the checkpointed run " + describe_failure(candidate)};
}

/// For a comparison with no finding: the first requirement for a pass that is not met.
std::optional<std::string> unmet_precondition(TrialCache& trials, const Comparison& comparison,
                                              const Effect& effect,
                                              const std::optional<std::string>& undecided) {
  const Run& baseline = trials.run(comparison.baseline);
  const Run& visible = run_with_visible_regions(trials, comparison.candidate);
  if (auto reason = lack_of_signal(baseline, visible)) return reason;
  if (visible.failure) {
    return "the gradients of its regions could not be seen, since in eager mode it " +
           describe_failure(visible);
  }
  if (const auto reason =
          checkpointing_in_control(baseline, comparison.baseline.layout.disabling)) {
    return "no baseline without checkpointing could be had, since " + *reason;
  }
  if (undecided) return undecided;
  if (baseline.main().steps.size() != trials.run(comparison.candidate).main().steps.size()) {
    return "the two sides ended after different numbers of steps";
  }
  if (effect.outcome != Effect::Outcome::confirmed) return effect.reason;
  if (comparison.candidate.move_weights) return {};
  return "even without checkpointing it fails once its weights have moved a little, as any "
         "optimizer would move them";
}

void note_zero_gradients(const Run& control, CaseResult& result) {
  const GradientStats found = signal(control);
  // A few are always zero, such as a key bias in a coarse dtype.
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
  return std::ranges::contains(result.findings, kind, &Finding::kind);
}

std::string describe_failure(const Run& run) {
  const Failure& failure = *run.failure;
  if (failure.kind == FailureKind::out_of_resources) return "runs out of room: " + failure.message;
  if (failure.kind == FailureKind::still_compiling)
    return "was still being compiled: " + failure.message + "; --timeout gives it longer";
  if (failure.kind == FailureKind::killed)
    return "was killed from outside, twice: " + failure.message;
  if (failure.kind == FailureKind::internal)
    return "met a fault in gradparity itself: " + failure.message;
  std::string text = failure.kind == FailureKind::died   ? "dies"
                     : failure.kind == FailureKind::hung ? "hangs"
                                                         : "raises";
  if (run.ranks.size() > 1) text += fmt::format(" on rank {}", failure.rank);
  if (failure.between_passes) {
    text += fmt::format(" after a backward of step {}", failure.step + 1);
  } else if (failure.step >= 0) {
    text += fmt::format(" in the {} of step {}", failure.backward ? "backward" : "forward",
                        failure.step + 1);
  }
  return text + ": " + failure.message;
}

CaseResult judge(TrialCache& trials, const Comparison& comparison) {
  const Run& baseline = trials.run(comparison.baseline);
  if (auto result = unjudged(baseline, trials.run(comparison.candidate))) return *result;
  const Effect effect = comparison.check_effect(trials, comparison);
  if (effect.outcome == Effect::Outcome::unsupported)
    return {.status = Status::unsupported, .reason = effect.reason};

  CaseResult result;
  const std::optional<std::string> undecided = compare_tensors(trials, comparison, result);
  const bool clean = !checkpointing_in_control(baseline, comparison.baseline.layout.disabling);
  if (!clean && result.findings.empty()) judge_without_control(trials, comparison, result);
  std::ranges::copy(effect.findings, std::back_inserter(result.findings));
  // A region that backward never enters is not recomputed either, so report that fault once.
  if (effect.outcome == Effect::Outcome::absent && clean && !has_kind(result, Kind::missing_grad)) {
    result.findings.push_back({.kind = Kind::ineffective, .message = effect.reason});
  }
  add_new(result.notes, effect.notes);

  if (!result.findings.empty()) {
    result.status = Status::fail;
  } else if (const auto reason = unmet_precondition(trials, comparison, effect, undecided)) {
    result.status = Status::inconclusive;
    result.reason = *reason;
  } else {
    result.status = Status::pass;
    result.cleared = describe(result.experiments);
    note_zero_gradients(baseline, result);
  }
  return result;
}

}  // namespace gradparity
