#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnosis/detectors.h"
#include "diagnosis/trace_queries.h"
#include "judging/structure.h"

namespace gradparity::detectors {
namespace {

constexpr size_t kMostNamesTried = 12;

/// External state that has changed by the recomputation, or that the recomputation changes.
struct Candidate {
  Change change;
  int step = 0;
  Cause cause = Cause::context_lost;
};
using Candidates = std::vector<Candidate>;

Cause cause_of(const Change& change, bool by_a_region) {
  if (change.state.kind == StateKind::generator) return Cause::rng_not_replayed;
  if (change.state.kind == StateKind::autocast) return Cause::autocast_not_restored;
  if (by_a_region) return Cause::state_mutated;
  const bool rebound = change.state.kind == StateKind::closure && !change.in_place;
  return rebound ? Cause::late_binding : Cause::context_lost;
}

/// Each piece of changed state once, in the order of the forward.
Candidates candidates(const Observation& trace) {
  Candidates all;
  std::set<std::string> seen;
  for (int index = 0; index < std::ssize(trace.steps); ++index) {
    std::vector<Change> changes = trace.steps[index].changes;
    std::ranges::stable_sort(changes, {}, &Change::region);
    std::set<std::string> written;
    for (const Change& change : changes) {
      if (change.moment != Moment::between) written.insert(change.state.name);
    }
    for (const Change& change : changes) {
      // A restored generator advances again in the recomputation, which is no fault.
      const bool redone =
          change.moment == Moment::recomputation && change.state.kind != StateKind::generator;
      if ((change.moment == Moment::between || redone) && seen.insert(change.state.name).second) {
        all.push_back({change, index, cause_of(change, written.contains(change.state.name))});
      }
    }
  }
  return all;
}

std::vector<std::string> names_of(const Candidates& some) {
  std::vector<std::string> names;
  for (const Candidate& candidate : some) names.push_back(candidate.change.state.name);
  return names;
}

Attempt restore(DiagnosisContext& context, const Candidates& some, const std::string& words = "") {
  Trial trial = context.trial;
  for (std::string& name : names_of(some)) trial.restored.push_back(std::move(name));
  return context.attempt(trial, words);
}

bool drifts(const DiagnosisContext& context, const ExternalState& state) {
  return std::ranges::any_of(context.failed.findings, [&](const Finding& finding) {
    return finding.kind == Kind::state_drift && std::ranges::count(finding.tensors, state.name) > 0;
  });
}

/// Drops each group of candidates that the fix can do without, unless one of them is `needed`.
void narrow(DiagnosisContext& context, Candidates& kept, Attempt& fix, const auto& group_of,
            const auto& needed) {
  std::set<decltype(group_of(kept.front()))> groups;
  for (const Candidate& candidate : kept) groups.insert(group_of(candidate));
  for (const Candidate& candidate : kept) {
    if (needed(candidate)) groups.erase(group_of(candidate));
  }
  if (groups.size() > kMostNamesTried) return;
  for (const auto& group : groups) {
    Candidates rest = kept;
    std::erase_if(rest, [&](const Candidate& candidate) { return group_of(candidate) == group; });
    if (rest.empty()) continue;
    Attempt without = restore(context, rest);
    if (without.fixed != fix.fixed || !fixed(without.result, fix.result).empty()) continue;
    kept = std::move(rest);
    fix = std::move(without);
  }
}

/// The state that drifts, or else the one nearest to where the recomputation diverges.
const Candidate& likeliest(const DiagnosisContext& context, const Observation& trace,
                           const Candidates& kept, const std::optional<Divergence>& divergence) {
  return *std::ranges::max_element(kept, {}, [&](const Candidate& candidate) {
    const ExternalState& state = candidate.change.state;
    const std::string path = trace.path(state.module);
    const bool near = divergence && within(trace.path(divergence->op().module), path);
    return std::pair{drifts(context, state), near ? path.size() : 0};
  });
}

/// Where weights are swapped, the module that holds all the swapped ones of this region.
std::string common_module(const Observation& trace, const Candidates& kept,
                          const ExternalState& state) {
  std::string common = trace.path(state.module);
  for (const Candidate& candidate : kept) {
    while (!within(trace.path(candidate.change.state.module), common)) common = parent_of(common);
  }
  const auto module = std::ranges::find(trace.modules, common, &ModuleInfo::path);
  return common.empty() || module->kind == ModuleKind::list ? trace.path(state.module) : common;
}

/// The forward's line that changed the state: inside a region, or after it for a lost context.
std::optional<Write> writer(DiagnosisContext& context, const Candidate& candidate) {
  const Observation& run = context.writes({candidate.change.state.name});
  if (candidate.step >= std::ssize(run.steps)) return {};
  for (const Write& write : run.steps[candidate.step].writes) {
    const bool fits = candidate.cause == Cause::context_lost
                          ? write.regions > candidate.change.region
                          : write.span >= 0;
    if (fits && !write.site.file.empty()) return write;
  }
  return {};
}

void locate(DiagnosisContext& context, const Candidates& kept, const Candidate& candidate,
            const std::optional<Divergence>& divergence, Diagnosis& found) {
  const Observation& trace = context.trace();
  const ExternalState& state = candidate.change.state;
  const Region& region = trace.steps[candidate.step].regions.at(candidate.change.region);
  found.module = trace.path(region.module);
  found.site = region.site;
  if (candidate.cause == Cause::late_binding) return;
  if (candidate.cause == Cause::autocast_not_restored) {
    if (region.kind != RegionKind::function) return;
    if (trace.failure) found.site = trace.failure->site;
    if (divergence && divergence->op().module == region.module) found.site = divergence->op().site;
    return;
  }
  if (candidate.cause == Cause::rng_not_replayed && state.name.starts_with("torch") && divergence) {
    found.module = trace.path(divergence->op().module);
    found.site = line_that_sets(context, "preserve_rng_state", "False")
                     .value_or(trace.steps[divergence->step].regions[divergence->region].site);
    return;
  }
  const std::optional<Write> write = writer(context, candidate);
  if (write) found.site = write->site;
  if (state.module > 0) {
    found.module = candidate.cause == Cause::context_lost ? common_module(trace, kept, state)
                                                          : trace.path(state.module);
  } else if (candidate.cause == Cause::context_lost && divergence) {
    found.module = trace.path(divergence->op().module);
  } else if (write && write->span >= 0) {
    found.module = trace.path(write->module);
  }
}

std::string describe_change(const Candidate& candidate) {
  const Change& change = candidate.change;
  const std::string& state = change.state.name;
  if (candidate.cause == Cause::rng_not_replayed) {
    return fmt::format("The generator `{}` has moved on by the time of the recomputation.", state);
  }
  if (candidate.cause == Cause::state_mutated) {
    return fmt::format("A region changes `{}`, and its recomputation starts from the result.",
                       state);
  }
  if (change.before == change.after) {
    return fmt::format("`{}` has changed between the forward and the recomputation.", state);
  }
  return fmt::format("`{}` is {} in the forward and {} in the recomputation.", state, change.before,
                     change.after);
}

}  // namespace

Found changed_state(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  Candidates kept = candidates(trace);
  std::erase_if(kept, [&](const Candidate& candidate) {
    return std::ranges::count(context.trial.restored, candidate.change.state.name) > 0;
  });
  if (kept.empty()) return {};
  Attempt fix = restore(context, kept, "with all changed state restored for the recomputation");
  // Some changed state must stay changed, such as the weights that a sharding wrapper swaps.
  for (const StateKind kind : every<StateKind>()) {
    Candidates some = kept;
    std::erase_if(some,
                  [&](const Candidate& candidate) { return candidate.change.state.kind != kind; });
    if (fix || some.empty() || some.size() == kept.size()) continue;
    if ((fix = restore(context, some))) kept = std::move(some);
  }
  if (!fix) return {};
  narrow(
      context, kept, fix, [](const Candidate& candidate) { return candidate.cause; },
      [](const Candidate&) { return false; });
  // Layers of one class use the same attribute names, so candidates are grouped by that name.
  narrow(
      context, kept, fix,
      [](const Candidate& candidate) {
        return candidate.change.state.name.substr(candidate.change.state.name.rfind('.') + 1);
      },
      [&](const Candidate& candidate) { return drifts(context, candidate.change.state); });
  // With two faults at once, report the first cause; the next diagnosis finds the other.
  Candidates first = kept;
  std::erase_if(first,
                [&](const Candidate& candidate) { return candidate.cause != kept.front().cause; });
  if (first.size() < kept.size()) {
    if (Attempt part = restore(context, first)) {
      kept = std::move(first);
      fix = std::move(part);
    }
  }

  const auto divergence = recomputation_divergence(trace, Sought::values);
  const Candidate& candidate = likeliest(context, trace, kept, divergence);
  Diagnosis found{
      .cause = candidate.cause, .evidence = {describe_change(candidate)}, .fix = std::move(fix)};
  if (divergence) found.evidence.push_back(sentence(describe(*divergence, trace)));
  locate(context, kept, candidate, divergence, found);
  found.remedy =
      fmt::format("Have recomputation see `{}`{} as the forward did, and leave no trace. {}",
                  candidate.change.state.name,
                  kept.size() > 1 ? fmt::format(" and {} more", kept.size() - 1) : "",
                  entry(candidate.cause).remedy);
  return found;
}

}  // namespace gradparity::detectors
