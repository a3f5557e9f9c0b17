#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/accumulator.h"
#include "kernels/element.h"

// The CPU's inner loops, over packed bytes of any alignment.
namespace gradparity::kernels {

/// A block of each tensor fits in the first-level cache, so a second pass costs no memory traffic.
constexpr int64_t kBlockBytes = 8192;

/// The same byte range of both tensors of a pair.
struct Block {
  const std::byte* reference;
  const std::byte* other;
  int64_t offset;  ///< In bytes from the start of the packed tensor; a multiple of 8.
  int64_t bytes;   ///< At most kBlockBytes.
};

/// Adds a block that lies after all those that `accumulator` has seen.
void accumulate_block(Element element, const Block& block, DiffAccumulator& accumulator);

/// The fingerprint's partial sum for the bytes that lie at `offset`, a multiple of 8.
uint64_t hash_bytes(const std::byte* data, int64_t offset, int64_t bytes);

}  // namespace gradparity::kernels
