#include "judging/state_drift.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "cases/deepspeed.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;
using Place = std::pair<Role, std::string>;

bool is_attribute_difference(const Delta& delta) {
  return (delta.key.role == Role::state || delta.key.role == Role::discrete_state) &&
         delta.relation != Relation::equal;
}

std::set<Place> differing_places(const Run& first, const Run& second) {
  std::set<Place> places;
  for (const Delta& delta : deltas(first, second)) {
    if (is_attribute_difference(delta)) places.emplace(delta.key.role, delta.key.name);
  }
  return places;
}

/// Removes the differences in attributes for which `matches` holds, and gives their names. It is
/// not called if there are none, so it may run trials.
std::vector<std::string> drop_if(Deltas& all, const auto& matches) {
  std::set<std::string> names;
  std::erase_if(all, [&](const Delta& delta) {
    if (!is_attribute_difference(delta) || !matches(delta)) return false;
    names.insert(delta.key.name);
    return true;
  });
  return {names.begin(), names.end()};
}

/// Says whether two trials differ in a place. They run when it is first asked.
class Comparison {
 public:
  Comparison(TrialCache& trials, Trial first, Trial second)
      : trials_(trials), first_(std::move(first)), second_(std::move(second)) {}

  bool ran() { return !trials_.run(first_).failure && !trials_.run(second_).failure; }
  bool differs(const Delta& delta) {
    if (!places_) places_ = differing_places(trials_.run(first_), trials_.run(second_));
    return places_->contains({delta.key.role, delta.key.name});
  }

 private:
  TrialCache& trials_;
  Trial first_;
  Trial second_;
  std::optional<std::set<Place>> places_;
};

/// Such as a list of auxiliary losses that each forward begins anew. A place is scratch if it holds
/// activations, and on both sides what a step leaves in it does not depend on what the step before
/// left there. Counts and detached values are never scratch, since a training loop may read them
/// after the backward.
std::vector<std::string> drop_scratch(TrialCache& trials, const Trial& trial, Deltas& all) {
  if (trial.steps < 2) return {};
  std::set<std::string> names;
  for (const Delta& delta : all) {
    if (is_attribute_difference(delta) && delta.is_activation) names.insert(delta.key.name);
  }
  Trial reset = trial;
  reset.reset_between_steps.assign(names.begin(), names.end());
  Comparison control(trials, control_of(trial), control_of(reset));
  Comparison checkpointed(trials, trial, reset);
  const auto overwritten = [](Comparison& side, Delta delta) {
    if (!side.ran()) return false;
    for (const Role role : {Role::state, Role::discrete_state}) {
      delta.key.role = role;
      if (side.differs(delta)) return false;
    }
    return true;
  };
  return drop_if(all, [&](const Delta& delta) {
    return names.contains(delta.key.name) && overwritten(control, delta) &&
           overwritten(checkpointed, delta);
  });
}

}  // namespace

std::vector<std::string> drop_incidental_state(TrialCache& trials, const Trial& trial,
                                               Deltas& all) {
  // A reentrant region's inputs are leaves, so an attribute that keeps one has a gradient.
  std::erase_if(all, [](const Delta& delta) {
    return delta.key.role == Role::gradient && delta.is_new &&
           (delta.relation == Relation::appeared || delta.relation == Relation::unused);
  });
  if (std::ranges::none_of(all, is_attribute_difference)) return {};

  // A wrapper that shards keeps counters of its own on each module.
  if (uses_zero(trial.mode) || trial.mode.parallel == Parallel::fsdp2) {
    Trial alone = trial;
    alone.mode.parallel = Parallel::none;
    Comparison unwrapped(trials, control_of(alone), alone);
    drop_if(all, [&](const Delta& delta) { return unwrapped.ran() && !unwrapped.differs(delta); });
  }

  std::set<std::string> changed_by_control;
  for (const Delta& delta : all) {
    if (delta.relation != Relation::appeared) changed_by_control.insert(delta.key.name);
  }
  // Such as a saved seed, or a flag for a warning that was given. Plain training never writes it,
  // and either it did not exist before, or it is written even when no region recomputes.
  Comparison recomputing(trials, with(trial, Intervention::bypass), trial);
  const std::vector<std::string> bookkeeping = drop_if(all, [&](const Delta& delta) {
    return !changed_by_control.contains(delta.key.name) &&
           (delta.is_new || (recomputing.ran() && !recomputing.differs(delta)));
  });

  Trial again = control_of(trial);
  again.repeat = 1;
  Comparison repeating(trials, control_of(trial), again);
  std::optional<bool> steady;
  const std::vector<std::string> unrepeatable = drop_if(all, [&](const Delta& delta) {
    if (!steady) steady = same_results(trials.run(control_of(trial)), trials.run(again));
    return *steady && repeating.differs(delta);
  });

  const std::vector<std::string> scratch = drop_scratch(trials, trial, all);

  std::vector<std::string> notes;
  if (!scratch.empty()) {
    notes.push_back("these end up different, but each step overwrites them before it reads them: " +
                    some_of(scratch));
  }
  if (!bookkeeping.empty()) {
    notes.push_back("only the checkpointing code writes these, so they were not compared: " +
                    some_of(bookkeeping));
  }
  if (!unrepeatable.empty()) {
    notes.push_back(
        "these differ even between two runs of the control, as a clock does, so they were not "
        "compared: " +
        some_of(unrepeatable));
  }
  return notes;
}

}  // namespace gradparity
