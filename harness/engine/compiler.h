#pragma once

#include <string_view>

#include "engine/effect.h"

// On XLA, Python recomputes a region and the compiler may still merge that with the forward.

namespace gradparity {

/// The matrix products and convolutions in the text of an HLO module.
int64_t count_products(std::string_view hlo);

/// Whether the products that checkpointing added to the traced pass are gone once it is optimised.
bool compiler_removed(const Products& run, const Products& control);

/// Takes the place of counting memory, which belongs to the compiler there.
void judge_compiler(const Products& run, const Products& control, Effect& effect);

}  // namespace gradparity
