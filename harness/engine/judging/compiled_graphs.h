#pragma once

#include <optional>

#include "judging/comparison.h"
#include "judging/memory.h"

// Inside a graph that torch.compile made, no Python runs for a region or a module. The record then
// has only the graphs that ran, and the memory.

namespace gradparity {

/// Whether torch.compile did its work on either side.
bool is_compiled(TrialCache& trials, const Comparison& comparison);

/// The last pass in which a graph has a region or a memory budget.
std::optional<PassIndex> pass_with_recomputing_graph(const Observation& run);

/// The checkpoints inside the graphs of a step, less those of recomputations.
int regions_in_graphs(const StepRecord& step);

/// The effect, unless it rests on ordinary regions alone.
std::optional<Effect> effect_in_graphs(const Trial& trial, const Observation& run,
                                       const Observation& control);

/// As where Dynamo cannot trace a checkpoint, and so leaves all that is inside it eager.
bool only_control_has_graphs(TrialCache& trials, const Trial& trial);

/// A run that shows which modules the trial calls, where its regions are and what gradients they
/// get. That is its own, or else one in eager mode with each region as a plain call.
const Run& run_with_visible_regions(TrialCache& trials, const Trial& trial);

/// A backend may draw its random numbers for each graph as a whole, so two sides that are split
/// into other graphs get other dropout masks. Gives a trial in which they get the same, if that is
/// why the first losses differ.
std::optional<Trial> with_equal_random_numbers(TrialCache& trials, const Trial& trial);

}  // namespace gradparity
