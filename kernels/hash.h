#pragma once

#include <cstdint>

#include "kernels/portable.h"

// A fingerprint reads a tensor's packed bytes as little-endian 64-bit words, the last one filled up
// with zeros. Each word is stirred with a key for its place, and the results are added. Addition
// has no order, so any split among lanes, threads or GPU blocks gives the same answer.
namespace gradparity::kernels {

constexpr uint64_t kKeyStep = 0x9E3779B97F4A7C15U;

GRADPARITY_SHARED uint64_t key_of(int64_t word) { return (word + 1) * kKeyStep; }

GRADPARITY_SHARED uint64_t times_low_half(uint64_t word, uint32_t factor) {
  return uint64_t{static_cast<uint32_t>(word)} * factor;
}

GRADPARITY_SHARED uint64_t swap_halves(uint64_t word) { return word << 32 | word >> 32; }

#include "kernels/stir.inc"

/// The length goes in so that the zeros which fill up the last word differ from real ones.
GRADPARITY_SHARED uint64_t seal(uint64_t sum, int64_t bytes) {
  return stir<uint64_t>(stir<uint64_t>(bytes, kKeyStep), sum);
}

}  // namespace gradparity::kernels
