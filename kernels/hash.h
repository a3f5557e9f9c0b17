#pragma once

#include <cstdint>

#include "kernels/portable.h"

// A fingerprint reads a tensor's packed bytes as little-endian 64-bit words, the last one padded
// with zeros. Each word is mixed with a key for its index, and the results are added. Addition
// commutes, so any split among lanes, threads or GPU blocks gives the same answer.
namespace gradparity::kernels {

constexpr uint64_t kKeyStep = 0x9E3779B97F4A7C15U;

GRADPARITY_SHARED uint64_t key_of(int64_t word) { return (word + 1) * kKeyStep; }

GRADPARITY_SHARED uint64_t times_low_half(uint64_t word, uint32_t factor) {
  return uint64_t{static_cast<uint32_t>(word)} * factor;
}

GRADPARITY_SHARED uint64_t swap_halves(uint64_t word) { return word << 32 | word >> 32; }

#include "kernels/mix.inc"

/// Mixes in the length, so that the padding of the last word differs from real zeros.
GRADPARITY_SHARED uint64_t seal(uint64_t sum, int64_t bytes) {
  return mix<uint64_t>(mix<uint64_t>(bytes, kKeyStep), sum);
}

}  // namespace gradparity::kernels
