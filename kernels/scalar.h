#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/block.h"

// The CPU's loops without vectors. They take whatever the vector loops leave.
namespace gradparity::kernels {

/// The `bytes` bytes at `data`, at most 8, filled up with zeros.
inline uint64_t partial_word(const std::byte* data, int64_t bytes) {
  uint64_t word = 0;
  for (int64_t i = 0; i < bytes; ++i) word |= static_cast<uint64_t>(data[i]) << (8 * i);
  return word;
}

inline uint64_t word_at(const std::byte* data, int64_t at, int64_t bytes) {
  return at + 8 <= bytes ? load<uint64_t>(data + at) : partial_word(data + at, bytes - at);
}

inline uint64_t hash_plainly(const std::byte* data, int64_t offset, int64_t bytes) {
  uint64_t sum = 0;
  for (int64_t at = 0; at < bytes; at += 8) {
    sum += mix(word_at(data, at, bytes), key_of((offset + at) / 8));
  }
  return sum;
}

inline void add_words_plainly(const Block& block, DiffAccumulator& accumulator) {
  for (int64_t at = 0; at < block.bytes; at += 8) {
    accumulator.add_words(word_at(block.reference, at, block.bytes),
                          word_at(block.other, at, block.bytes), (block.offset + at) / 8);
  }
}

template <class T>
void add_values_plainly(const Block& block, DiffAccumulator& accumulator) {
  constexpr int64_t kSize = sizeof(T);
  DiffAccumulator local =
      accumulator;  // Stays in registers: the block's bytes might alias `accumulator`.
  for (int64_t i = 0; i < block.bytes / kSize; ++i) {
    local.add_values(load<T>(block.reference, i), load<T>(block.other, i),
                     block.offset / kSize + i);
  }
  accumulator = local;
}

}  // namespace gradparity::kernels
