#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

#include "diagnosis/detectors.h"
#include "diagnosis/origin.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/structure.h"

namespace gradparity::detectors {
namespace {

constexpr size_t kMostPlaces = 6;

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

Trial restoring(DiagnosisContext& context, const Candidates& some) {
  Trial trial = context.trial;
  trial.repeated_modules = modules_recomputed_by_hand(context.run());
  for (std::string& name : names_of(some)) trial.restored.push_back(std::move(name));
  return trial;
}

Attempt restore(DiagnosisContext& context, const Candidates& some, const std::string& words = "") {
  return context.attempt(restoring(context, some), words);
}

bool drifts(const DiagnosisContext& context, const ExternalState& state) {
  return std::ranges::any_of(context.failed.findings, [&](const Finding& finding) {
    return finding.kind == Kind::state_drift && std::ranges::contains(finding.tensors, state.name);
  });
}

/// Layers of one class use the same attribute names, so candidates are grouped by that name.
using Group = std::pair<Cause, std::string>;

Group group_of(const Candidate& candidate) {
  const std::string& name = candidate.change.state.name;
  return {candidate.cause, name.substr(name.rfind('.') + 1)};
}

/// The first candidate of each group.
Candidates one_of_each_group(const Candidates& all) {
  std::set<Group> seen;
  Candidates firsts;
  std::ranges::copy_if(all, std::back_inserter(firsts), [&](const Candidate& candidate) {
    return seen.insert(group_of(candidate)).second;
  });
  return firsts;
}

Candidates without(Candidates all, std::span<const Candidate> groups) {
  std::erase_if(all, [&](const Candidate& candidate) {
    return std::ranges::contains(groups, group_of(candidate), group_of);
  });
  return all;
}

/// Drops those of these groups that the fix can do without: all at once, or else half by half.
void narrow(DiagnosisContext& context, Candidates& kept, Attempt& fix,
            std::span<const Candidate> groups) {
  if (groups.empty()) return;
  if (Candidates rest = without(kept, groups); !rest.empty()) {
    Attempt smaller = restore(context, rest);
    if (smaller.fixed == fix.fixed &&
        (context.judges_by_trace || fixed(smaller.result, fix.result).empty())) {
      kept = std::move(rest);
      fix = std::move(smaller);
      return;
    }
  }
  if (groups.size() == 1) return;
  narrow(context, kept, fix, groups.first(groups.size() / 2));
  narrow(context, kept, fix, groups.subspan(groups.size() / 2));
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
/// `run` watches the state.
std::optional<Write> writer(const Observation& run, const Candidate& candidate) {
  if (candidate.step >= std::ssize(run.steps)) return {};
  for (const Write& write : run.steps[candidate.step].writes) {
    const bool fits = candidate.cause == Cause::context_lost
                          ? write.regions > candidate.change.region
                          : write.span >= 0 || candidate.change.region < 0;
    if (fits && write.state == candidate.change.state.name && !write.site.file.empty())
      return write;
  }
  return {};
}

/// The groups, gathered into separate faults. Those of one cause belong together if one line
/// writes them, or if a region updates them in one object.
std::vector<Candidates> separate_faults(DiagnosisContext& context, const Candidates& groups) {
  const auto have_one_owner = [](const Candidate& a, const Candidate& b) {
    return a.cause == b.cause &&
           (a.cause == Cause::autocast_not_restored || a.cause == Cause::late_binding ||
            (a.cause == Cause::state_mutated &&
             parent_of(a.change.state.name) == parent_of(b.change.state.name)));
  };
  const auto have_one_writer = [&](const Candidate& a, const Candidate& b) {
    if (a.cause != b.cause) return false;
    const Observation& run = context.writes(names_of(groups));
    return writer(run, a).value_or(Write{}).site == writer(run, b).value_or(Write{}).site;
  };
  if (groups.size() > kMostPlaces) return {groups};
  std::vector<Candidates> faults;
  for (const Candidate& group : groups) {
    const auto same = std::ranges::find_if(faults, [&](const Candidates& fault) {
      return std::ranges::any_of(fault, [&](const Candidate& other) {
        return have_one_owner(other, group) || have_one_writer(other, group);
      });
    });
    (same == faults.end() ? faults.emplace_back() : *same).push_back(group);
  }
  return faults;
}

void locate(DiagnosisContext& context, const Candidates& kept, const Candidate& candidate,
            const std::optional<Divergence>& divergence, Diagnosis& found) {
  const Observation& trace = context.trace();
  const ExternalState& state = candidate.change.state;
  const Call* by_hand = candidate.change.region < 0 ? first_recomputation_by_hand(trace) : nullptr;
  const Region region = by_hand != nullptr
                            ? Region{.site = by_hand->site, .module = by_hand->module}
                            : trace.steps[candidate.step].regions.at(candidate.change.region);
  found.module = trace.path(region.module);
  found.site = region.site;
  if (candidate.cause == Cause::late_binding) return;
  if (candidate.cause == Cause::autocast_not_restored) {
    if (region.kind != RegionKind::function) return;
    if (trace.failure) found.site = trace.failure->site;
    if (divergence && divergence->op().module == region.module) found.site = divergence->op().site;
    return;
  }
  if (candidate.cause == Cause::rng_not_replayed && state.name.starts_with("torch")) {
    if (!divergence) {
      // The numbers are replayed, and the generator is left elsewhere. The fact has that line.
      found.site = {};
      return;
    }
    found.module = trace.path(divergence->op().module);
    if (divergence->region >= 0)
      found.site = trace.steps[divergence->step].regions[divergence->region].site;
    found.site = line_that_sets(context, "preserve_rng_state", "False").value_or(found.site);
    // A library's checkpoint has got that option while the subject was built.
    const FeatureUse* option = is_installed(found.site)
                                   ? first_use(context.description(), Feature::rng_not_preserved)
                                   : nullptr;
    if (option != nullptr) found.site = option->site;
    return;
  }
  const std::optional<Write> write = writer(context.writes({state.name}), candidate);
  if (write) {
    // A library may well change what it is handed. The line that hands it in is the user's.
    const bool is_handed_in =
        state.module < 0 && is_installed(write->site) && !is_installed(region.site);
    if (!is_handed_in || region.site.file.empty()) found.site = write->site;
    found.origin = {
        fmt::format("{} changes `{}`{}.", describe_site(write->site), state.name,
                    candidate.cause == Cause::context_lost ? " between the two passes" : "")};
  }
  if (state.module > 0) {
    found.module = candidate.cause == Cause::context_lost ? common_module(trace, kept, state)
                                                          : trace.path(state.module);
  } else if (candidate.cause == Cause::context_lost && divergence) {
    found.module = trace.path(divergence->op().module);
  } else if (write && write->span >= 0) {
    found.module = trace.path(write->module);
  }
}

std::string describe_candidate(const Candidate& candidate) {
  const Change& change = candidate.change;
  const std::string& state = change.state.name;
  if (candidate.cause == Cause::rng_not_replayed) {
    return fmt::format("The generator `{}` has moved on by the time of the recomputation.", state);
  }
  if (candidate.cause == Cause::state_mutated) {
    return fmt::format("A region changes `{}`, and its recomputation starts from the result.",
                       state);
  }
  return describe_change(change);
}

remedies::Candidates remedies_for(DiagnosisContext& context, const Candidates& kept,
                                  const Candidate& candidate) {
  const std::string& name = candidate.change.state.name;
  std::vector<ExternalState> states;
  for (const Candidate& each : kept) states.push_back(each.change.state);
  remedies::Candidates all;
  if (candidate.cause == Cause::rng_not_replayed && name.starts_with("torch") && kept.size() == 1) {
    all = remedies::with_option(context, "preserve_rng_state", "True",
                                "Leave preserve_rng_state on.");
  }
  const std::string text =
      fmt::format("Have recomputation see `{}`{} as the forward did, and leave no trace.", name,
                  kept.size() > 1 ? fmt::format(" and {} more", kept.size() - 1) : "");
  std::ranges::copy(
      remedies::restore_state(context, states, candidate.cause == Cause::state_mutated, text),
      std::back_inserter(all));
  const StateKind kind = candidate.change.state.kind;
  if (kind == StateKind::container || kind == StateKind::keyword) {
    all.push_back(
        remedies::copy_inputs(context, "Hand each region a copy of that argument.").back());
  }
  return all;
}

}  // namespace

Found changed_state(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  Candidates kept = candidates(trace);
  std::erase_if(kept, [&](const Candidate& candidate) {
    return std::ranges::contains(context.trial.restored, candidate.change.state.name);
  });
  if (kept.empty()) return {};
  Attempt fix = restore(context, kept, "with all changed state restored for the recomputation");
  // Some changed state must stay changed, such as the weights that a sharding wrapper swaps.
  for (const StateKind kind : every<StateKind>()) {
    Candidates some = kept;
    std::erase_if(some,
                  [&](const Candidate& candidate) { return candidate.change.state.kind != kind; });
    if (fix || some.empty() || some.size() == kept.size()) continue;
    fix = restore(context, some);
    if (fix) kept = std::move(some);
  }
  if (!fix) return {};
  // State that drifts is a fault by itself, so it stays.
  Candidates drifting = kept;
  std::set<std::string> drifted;
  for (const Finding& finding : context.failed.findings) {
    if (finding.kind == Kind::state_drift)
      drifted.insert(finding.tensors.begin(), finding.tensors.end());
  }
  std::erase_if(drifting, [&](const Candidate& candidate) {
    return context.judges_by_trace || !drifted.contains(candidate.change.state.name);
  });
  narrow(context, kept, fix, without(one_of_each_group(kept), one_of_each_group(drifting)));
  fix.change = context.judges_by_trace ? "" : "with that state restored for the recomputation";

  const auto divergence = any_recomputation_divergence(trace);
  const Candidate& candidate = likeliest(context, trace, kept, divergence);
  Diagnosis found{
      .cause = candidate.cause, .evidence = {describe_candidate(candidate)}, .fix = std::move(fix)};
  const std::vector<Candidates> faults = separate_faults(context, one_of_each_group(kept));
  if (faults.size() > 1) {
    for (const Candidates& fault : faults)
      found.parts.push_back(restoring(context, without(kept, fault)));
  }
  locate(context, kept, candidate, divergence, found);
  found.remedies = remedies_for(context, kept, candidate);
  return found;
}

}  // namespace gradparity::detectors
