#pragma once

#include <string>
#include <vector>

#include "judging/comparison.h"

namespace gradparity {

/// Removes from `all` the differences in attributes and globals that are no state of training, each
/// shown by an experiment: a clock, a distributed wrapper's own counters, what the
/// checkpointing code keeps for itself, and what each step overwrites before it reads it. Gives a
/// note on each sort that the user may want to know of.
std::vector<std::string> drop_incidental_state(TrialCache& trials, const Comparison& comparison,
                                               std::vector<Delta>& all);

}  // namespace gradparity
