#pragma once

#include <vector>

#include "judging/deltas.h"
#include "judging/trial_cache.h"

namespace gradparity {

/// Tells rounding from faults among `differing`, the floating tensors on which the checkpointed
/// `trial` and its control differ. docs/verdict.md gives the experiments and the reason for each.
Explanation explain_differences(TrialCache& trials, const Trial& trial,
                                const std::vector<Delta>& differing);

}  // namespace gradparity
