#pragma once

#include <vector>

#include "engine/deltas.h"
#include "engine/lab.h"

namespace gradparity {

/// Rounding in float64 is 2^-53 of the terms that are summed, and in float32 2^-24. A difference
/// has vanished when it is nearer the first than the second.
inline constexpr double kVanished = 0x1p-38;

/// Two samples of the same noise can differ by chance, most of all in a tensor of one element.
/// With this margin over the largest of this many trials, such a chance is below one in a million.
inline constexpr double kMargin = 6;
inline constexpr int kNoiseTrials = 6;

/// Tells rounding from faults among `differing`, the floating tensors on which the checkpointed
/// `trial` and its control differ. docs/verdict.md gives the experiments and the reason for each.
Explanation explain_differences(Lab& lab, const Trial& trial, const std::vector<Delta>& differing);

}  // namespace gradparity
