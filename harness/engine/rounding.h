#pragma once

#include <vector>

#include "engine/deltas.h"
#include "engine/lab.h"

namespace gradparity {

/// Tells rounding from faults among `differing`, the floating tensors on which the checkpointed
/// `trial` and its control differ. docs/verdict.md gives the experiments and the reason for each.
Explanation explain_differences(Lab& lab, const Trial& trial, const std::vector<Delta>& differing);

}  // namespace gradparity
