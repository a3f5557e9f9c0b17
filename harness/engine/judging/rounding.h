#pragma once

#include <vector>

#include "judging/comparison.h"

namespace gradparity {

inline constexpr const char* kUnseededRandomness =
    "the control differs from itself, so the subject has randomness that no seed fixes";

/// Tells rounding from faults among those of `all` whose floating values differ. docs/verdict.md
/// gives the experiments and the reason for each.
Explanation explain_differences(TrialCache& trials, const Comparison& comparison,
                                std::vector<Delta> all);

}  // namespace gradparity
