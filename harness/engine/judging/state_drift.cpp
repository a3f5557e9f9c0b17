#include "judging/state_drift.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "reports/text.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;
using Place = std::pair<Role, std::string>;

bool is_attribute_difference(const Delta& delta) {
  return (delta.key.role == Role::state || delta.key.role == Role::discrete_state) &&
         delta.relation != Relation::equal;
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

/// The state that differs between two trials. The trials run on the first query.
class DifferingPlaces {
 public:
  DifferingPlaces(TrialCache& trials, Comparison pair) : trials_(trials), pair_(std::move(pair)) {}

  bool contains(const Delta& delta) {
    if (!places_) {
      places_.emplace();
      for (const Delta& found : pair_.compare(trials_)) {
        if (is_attribute_difference(found)) places_->emplace(found.key.role, found.key.name);
      }
    }
    return places_->contains({delta.key.role, delta.key.name});
  }

  /// False if a trial fails, since that shows nothing.
  bool is_equal_in_both(const Delta& delta) { return pair_.runs(trials_) && !contains(delta); }

 private:
  TrialCache& trials_;
  Comparison pair_;
  std::optional<std::set<Place>> places_;
};

/// Drops scratch state, such as a list of auxiliary losses that each forward resets. State is
/// scratch if it holds activations and, on both sides, its value after a step does not depend on
/// its value before. Counts and detached values are never scratch, since a training loop may read
/// them after the backward.
std::vector<std::string> drop_scratch(TrialCache& trials, const Comparison& comparison,
                                      Deltas& all) {
  if (comparison.candidate.steps < 2) return {};
  std::set<std::string> names;
  for (const Delta& delta : all) {
    if (is_attribute_difference(delta) && delta.is_activation) names.insert(delta.key.name);
  }
  const Comparison reset = comparison.on_both_sides(
      [&](Trial& trial) { trial.reset_between_steps.assign(names.begin(), names.end()); });
  DifferingPlaces control(trials, {comparison.baseline, reset.baseline});
  DifferingPlaces checkpointed(trials, {comparison.candidate, reset.candidate});
  const auto overwritten = [](DifferingPlaces& side, Delta delta) {
    return std::ranges::all_of(std::array{Role::state, Role::discrete_state}, [&](Role role) {
      delta.key.role = role;
      return side.is_equal_in_both(delta);
    });
  };
  return drop_if(all, [&](const Delta& delta) {
    return names.contains(delta.key.name) && overwritten(control, delta) &&
           overwritten(checkpointed, delta);
  });
}

}  // namespace

std::vector<std::string> drop_incidental_state(TrialCache& trials, const Comparison& comparison,
                                               Deltas& all) {
  // A reentrant region's inputs are leaves, so an attribute that keeps one has a gradient.
  std::erase_if(all, [](const Delta& delta) {
    return delta.key.role == Role::gradient && delta.is_new &&
           (delta.relation == Relation::appeared || delta.relation == Relation::unused);
  });
  std::erase_if(all, [](const Delta& delta) { return delta.is_loop_variable; });
  if (std::ranges::none_of(all, is_attribute_difference)) return {};

  // A wrapper that shards keeps counters of its own on each module.
  if (traits(comparison.candidate.mode.parallel).sharded) {
    DifferingPlaces unwrapped(trials, comparison.on_both_sides([](Trial& trial) {
      trial.mode.parallel = Parallel::none;
    }));
    drop_if(all, [&](const Delta& delta) { return unwrapped.is_equal_in_both(delta); });
  }

  std::set<std::string> changed_by_control;
  for (const Delta& delta : all) {
    if (delta.relation != Relation::appeared) changed_by_control.insert(delta.key.name);
  }
  // The checkpointing code's own state, such as a saved seed or a warn-once flag. Plain training
  // never writes it, and it is either new or written even when no region recomputes.
  DifferingPlaces recomputing(
      trials, {with(comparison.candidate, Intervention::bypass), comparison.candidate});
  const std::vector<std::string> bookkeeping = drop_if(all, [&](const Delta& delta) {
    return !changed_by_control.contains(delta.key.name) &&
           (delta.is_new || recomputing.is_equal_in_both(delta));
  });

  DifferingPlaces repeating(trials, against_repeat(comparison.baseline));
  std::optional<bool> repeatable;
  const std::vector<std::string> unrepeatable = drop_if(all, [&](const Delta& delta) {
    if (!repeatable) repeatable = repeats_exactly(trials, comparison.baseline);
    return *repeatable && repeating.contains(delta);
  });

  const std::vector<std::string> scratch = drop_scratch(trials, comparison, all);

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
