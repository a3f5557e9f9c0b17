#pragma once

#include "judging/comparison.h"

// On XLA, Python recomputes a region and the compiler may still merge that with the forward.

namespace gradparity {

/// Whether the products that checkpointing added to the traced pass are gone once it is optimised.
bool compiler_removed(const MatmulCounts& run, const MatmulCounts& control);

/// Takes the place of counting memory, which belongs to the compiler there.
Effect compiler_effect(const MatmulCounts& run, const MatmulCounts& control);

}  // namespace gradparity
