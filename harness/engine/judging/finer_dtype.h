#pragma once

#include "judging/open_differences.h"

// Rounding shrinks with the dtype and a fault does not.

namespace gradparity {

/// The unit roundoff of the coarsest dtype in which the trial computes.
double roundoff(const Trial& trial, const Observation& seen);

/// Runs `narrow`, which is `comparison` or its fp32 form, again in float64. False if it cannot.
bool rerun_in_float64(TrialCache& trials, const Comparison& comparison, const Comparison& narrow,
                      OpenDifferences& differences);

/// For a subject that cannot run in float64. False if fp32 is no finer than the comparison's own
/// dtype, or if the subject cannot run in it either.
bool rerun_in_fp32(TrialCache& trials, const Comparison& comparison, OpenDifferences& differences);

Comparison in_fp32(const Comparison& comparison);

}  // namespace gradparity
