#pragma once

#include "judging/effect.h"

// On XLA, Python recomputes a region and the compiler may still merge that with the forward.

namespace gradparity {

/// Whether the products that checkpointing added to the traced pass are gone once it is optimised.
bool compiler_removed(const MatmulCounts& run, const MatmulCounts& control);

/// Takes the place of counting memory, which belongs to the compiler there.
void judge_compiler(const MatmulCounts& run, const MatmulCounts& control, Effect& effect);

}  // namespace gradparity
