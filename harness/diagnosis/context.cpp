#include "diagnosis/context.h"

#include <algorithm>

#include "judging/rounding.h"
#include "judging/state_drift.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

size_t faulty_tensors(const CaseResult& result, std::optional<Kind> kind = {}) {
  size_t count = 0;
  for (const Finding& finding : result.findings) {
    if (!kind || finding.kind == kind) count += finding.tensors.size();
  }
  return count;
}

/// The number of steps until the fault shows. A trace need not run more.
int steps_to_fault(TrialCache& trials, const Trial& trial) {
  const Run& run = trials.run(trial);
  if (run.failure) return std::max(run.failure->step + 1, 1);
  int steps = trial.steps;
  const Comparison comparison = against_control(trial);
  std::vector<Delta> all = comparison.compare(trials);
  drop_incidental_state(trials, comparison, all);
  for (const Delta& delta : all) {
    if (is_plain_fault(delta)) steps = std::min(steps, delta.key.step + 1);
  }
  for (const Key& key : explain_differences(trials, comparison, all).faults) {
    steps = std::min(steps, key.step + 1);
  }
  return steps;
}

}  // namespace

std::set<Kind> kinds_of(const CaseResult& result) {
  std::set<Kind> kinds;
  for (const Finding& finding : result.findings) kinds.insert(finding.kind);
  return kinds;
}

std::set<Kind> fixed(const CaseResult& before, const CaseResult& after) {
  const bool judged = after.status != Status::error && after.status != Status::unsupported;
  const auto is_new = [&](Kind kind) { return has_kind(after, kind) && !has_kind(before, kind); };
  // A run that crashes or is not judged reports no other findings, so it proves no fix.
  if (!judged || is_new(Kind::crash)) return {};
  const bool hidden =
      std::ranges::all_of(before.findings, &std::vector<std::string>::empty, &Finding::tensors) ||
      has_kind(before, Kind::crash);
  // Once backward enters a region it is recomputed for the first time, so new drift is expected.
  const bool entered = has_kind(before, Kind::missing_grad) && !has_kind(after, Kind::missing_grad);
  const size_t newly_visible = entered ? faulty_tensors(after, Kind::state_drift) : 0;
  if (!hidden && faulty_tensors(after) - newly_visible >= faulty_tensors(before) &&
      after.findings.size() >= before.findings.size()) {
    return {};
  }
  std::set<Kind> kinds = kinds_of(before);
  std::erase_if(kinds, [&](Kind kind) {
    return has_kind(after, kind) && faulty_tensors(after, kind) >= faulty_tensors(before, kind);
  });
  return kinds;
}

bool DiagnosisContext::has(Kind kind) const { return has_kind(failed, kind); }

std::set<Kind> DiagnosisContext::value_kinds() const {
  std::set<Kind> kinds = kinds_of(failed);
  kinds.erase(Kind::ineffective);
  kinds.erase(Kind::mode_ignored);
  return kinds;
}

const Observation& DiagnosisContext::trace(Trial of) {
  of.mode.parallel = Parallel::none;
  of.tracing = Tracing::full;
  of.steps = steps_to_fault(trials, trial);
  return trials.run(of).main();
}

const Observation& DiagnosisContext::writes(const std::vector<std::string>& names) {
  Trial watched = trial;
  watched.mode.parallel = Parallel::none;
  watched.watched = names;
  watched.steps = steps_to_fault(trials, trial);
  return trials.run(watched).main();
}

Attempt DiagnosisContext::attempt(const Trial& changed, const std::string& change) {
  Attempt outcome{changed, judge(trials, against_control(changed))};
  outcome.fixed = fixed(failed, outcome.result);
  if (!outcome && !change.empty() && std::ranges::count(failed_interventions, change) == 0) {
    failed_interventions.push_back(change);
  }
  return outcome;
}

Attempt DiagnosisContext::attempt_non_reentrant() {
  Trial other = with(trial, Intervention::force_flavour);
  other.mode.checkpoint = Checkpoint::non_reentrant;
  if (judge(trials, against_control(other)).status == Status::unsupported) {
    other = with(other, Intervention::wrap_blocks);
  }
  return attempt(other, "with non-reentrant checkpointing");
}

}  // namespace gradparity
