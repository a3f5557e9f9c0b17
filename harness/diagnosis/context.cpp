#include "diagnosis/context.h"

#include <algorithm>

#include "diagnosis/trace_queries.h"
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
  // Once backward enters a region it is recomputed for the first time, so other faults may show.
  const bool entered = has_kind(before, Kind::missing_grad) && !has_kind(after, Kind::missing_grad);
  const size_t newly_visible = entered ? faulty_tensors(after) : 0;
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

DiagnosisContext::DiagnosisContext(TrialCache& trials, Trial trial, CaseResult failed)
    : trials(trials), trial(std::move(trial)), failed(std::move(failed)) {}

bool DiagnosisContext::has(Kind kind) const { return has_kind(failed, kind); }

const std::set<Key>& DiagnosisContext::faults() {
  if (faults_) return *faults_;
  const Comparison comparison = against_control(trial);
  std::vector<Delta> all = comparison.compare(trials);
  drop_incidental_state(trials, comparison, all);
  faults_.emplace();
  if (!trials.run(trial).failure) faults_ = explain_differences(trials, comparison, all).faults;
  for (const Delta& delta : all) {
    if (is_plain_fault(delta)) faults_->insert(delta.key);
  }
  return *faults_;
}

/// A trace need not run more steps.
int DiagnosisContext::steps_to_fault() {
  if (const auto& failure = trials.run(trial).failure) return std::max(failure->step + 1, 1);
  int steps = trial.steps;
  for (const Key& key : faults()) steps = std::min(steps, key.step + 1);
  return steps;
}

const Observation& DiagnosisContext::description() {
  Trial described = trial;
  described.interventions.clear();
  described = control_of(described);
  described.mode.parallel = Parallel::none;
  described.describes = true;
  return trials.run(described).main();
}

std::set<Kind> DiagnosisContext::value_kinds() const {
  std::set<Kind> kinds = kinds_of(failed);
  kinds.erase(Kind::ineffective);
  kinds.erase(Kind::mode_ignored);
  return kinds;
}

const Observation& DiagnosisContext::trace(Trial of) {
  of.mode.parallel = Parallel::none;
  of.tracing = Tracing::full;
  if (of.checkpointing) of.repeated_modules = modules_recomputed_by_hand(run());
  of.steps = steps_to_fault();
  return trials.run(of).main();
}

const Observation& DiagnosisContext::writes(const std::vector<std::string>& names) {
  Trial watched = trial;
  watched.mode.parallel = Parallel::none;
  watched.watched = names;
  watched.repeated_modules = modules_recomputed_by_hand(run());
  watched.steps = steps_to_fault();
  return trials.run(watched).main();
}

bool DiagnosisContext::removes_divergence(const Trial& changed) {
  const auto before = recomputation_divergence(trace(), Sought::graph);
  if (!before) return false;
  const Observation& again = trace(changed);
  const auto after = recomputation_divergence(again, Sought::graph);
  if (again.failure && !trace().failure) return false;
  return !after || after->op().site != before->op().site ||
         after->op().module != before->op().module;
}

Attempt DiagnosisContext::attempt(const Trial& changed, const std::string& change) {
  Attempt outcome{changed, judge(trials, against_control(changed)), {}, change};
  outcome.fixed = fixed(failed, outcome.result);
  if (!outcome && judges_by_trace && judged(outcome.result) && removes_divergence(changed)) {
    outcome.fixed = value_kinds();
    outcome.change.clear();
  }
  if (!outcome && !change.empty() && !std::ranges::contains(failed_interventions, change)) {
    failed_interventions.push_back(change);
  }
  return outcome;
}

Attempt DiagnosisContext::attempt_wrapped_blocks() {
  Trial other = with(trial, Intervention::wrap_blocks);
  other.mode.checkpoint = Checkpoint::non_reentrant;
  return attempt(other, "");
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
