#pragma once

#include <string>
#include <vector>

#include "judging/deltas.h"
#include "reports/result.h"

// Turns compared tensors into counts and findings. `faults` are those among `all` that differ by
// more than rounding.

namespace gradparity {

/// Counts each gradient once, by the worst that any step or rank shows.
GradCounts count_gradients(const std::vector<Delta>& all, const std::vector<Delta>& faults);

/// At most one finding of each kind. The first measurement that failed says how differing values
/// were told from rounding.
std::vector<Finding> findings_of(const std::vector<Delta>& faults, const GradCounts& counts,
                                 const std::vector<Measurement>& measurements);

/// Gradient error by block, and by module outside the blocks. Empty if nothing differs.
std::vector<LayerError> layer_errors(const std::vector<Delta>& all,
                                     const std::vector<std::string>& blocks);

}  // namespace gradparity
