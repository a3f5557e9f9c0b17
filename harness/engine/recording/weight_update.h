#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

namespace gradparity {

/// Moves a weight in place, as a stand-in for an optimizer step. The move depends on the seed and
/// never on a gradient, so both sides of a case keep equal weights whatever their rounding.
///
/// Zeros become small numbers, which opens gates and a fresh LoRA. Other values keep their sign.
/// `weight` must be contiguous, on the CPU, and float32 or float64.
void move_weight(const DLTensor& weight, uint64_t seed);

}  // namespace gradparity
