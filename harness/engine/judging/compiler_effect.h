#pragma once

#include "judging/comparison.h"

// On XLA, Python recomputes a region and the compiler may still merge that with the forward.

namespace gradparity {

/// Whether XLA's optimisation removed the matmuls that checkpointing added to the traced pass.
bool compiler_removed(const MatmulCounts& run, const MatmulCounts& control);

/// Replaces the memory check on XLA, where the compiler manages memory.
Effect compiler_effect(const MatmulCounts& run, const MatmulCounts& control);

}  // namespace gradparity
