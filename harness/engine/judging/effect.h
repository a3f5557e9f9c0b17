#pragma once

#include <string>
#include <vector>

#include "judging/comparison.h"

namespace gradparity {

/// A checkpointed trial against its control. Its effect is that regions recompute, with the
/// `use_reentrant` that was asked for, and free memory.
Comparison against_control(const Trial& checkpointed);

/// The checkpoints that the step's forward made, less custom ones that the control runs too.
std::vector<int> switched_regions(const StepRecord& step, const Observation& control);

}  // namespace gradparity
