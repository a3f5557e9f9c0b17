#include "diagnosis/inquiry.h"

#include <algorithm>

#include "engine/verdict.h"

namespace gradparity {
namespace {

size_t faulty_tensors(const CaseResult& result, std::optional<Kind> kind = {}) {
  size_t count = 0;
  for (const Finding& finding : result.findings) {
    if (!kind || finding.kind == kind) count += finding.tensors.size();
  }
  return count;
}

/// Whether the first step has a fault that takes no experiment to show, so that one step's trace
/// is enough.
bool fails_at_once(Lab& lab, const Trial& trial) {
  const Run& run = lab.run(trial);
  if (run.failure) return run.failure->step == 0;
  return std::ranges::any_of(deltas(lab.run(control_of(trial)), run), [](const Delta& one) {
    return one.key.step == 0 &&
           (one.relation == Relation::missing || one.relation == Relation::unequal);
  });
}

}  // namespace

std::set<Kind> kinds_of(const CaseResult& result) {
  std::set<Kind> kinds;
  for (const Finding& finding : result.findings) kinds.insert(finding.kind);
  return kinds;
}

std::set<Kind> mended(const CaseResult& before, const CaseResult& after) {
  const bool judged = after.status != Status::error && after.status != Status::unsupported;
  const auto is_new = [&](Kind kind) { return has_kind(after, kind) && !has_kind(before, kind); };
  // A crash hides the other findings, and so does checkpointing that no longer runs.
  if (!judged || is_new(Kind::crash)) return {};
  const bool hidden =
      std::ranges::all_of(before.findings, &std::vector<std::string>::empty, &Finding::tensors) ||
      has_kind(before, Kind::crash);
  if (!hidden && faulty_tensors(after) >= faulty_tensors(before) &&
      after.findings.size() >= before.findings.size()) {
    return {};
  }
  std::set<Kind> kinds = kinds_of(before);
  std::erase_if(kinds, [&](Kind kind) {
    return has_kind(after, kind) && faulty_tensors(after, kind) >= faulty_tensors(before, kind);
  });
  return kinds;
}

bool Inquiry::has(Kind kind) const { return has_kind(failed, kind); }

std::set<Kind> Inquiry::value_kinds() const {
  std::set<Kind> kinds = kinds_of(failed);
  kinds.erase(Kind::ineffective);
  kinds.erase(Kind::mode_ignored);
  return kinds;
}

const Observation& Inquiry::trace(Trial of) {
  of.mode.parallel = Parallel::none;
  of.tracing = Tracing::full;
  if (fails_at_once(lab, trial)) of.steps = 1;
  return lab.run(of).main();
}

const Observation& Inquiry::writes(const std::vector<std::string>& slots) {
  Trial watched = trial;
  watched.mode.parallel = Parallel::none;
  watched.watched = slots;
  if (fails_at_once(lab, trial)) watched.steps = 1;
  return lab.run(watched).main();
}

Attempt Inquiry::attempt(const Trial& changed, const std::string& change) {
  Attempt outcome{changed, judge(lab, changed)};
  outcome.mended = mended(failed, outcome.result);
  if (!outcome && !change.empty() && std::ranges::count(in_vain, change) == 0) {
    in_vain.push_back(change);
  }
  return outcome;
}

Attempt Inquiry::attempt_non_reentrant() {
  Trial other = with(trial, Intervention::force_flavour);
  other.mode.checkpoint = Checkpoint::non_reentrant;
  if (judge(lab, other).status == Status::unsupported) {
    other = with(other, Intervention::wrap_blocks);
  }
  return attempt(other, "with non-reentrant checkpointing");
}

}  // namespace gradparity
