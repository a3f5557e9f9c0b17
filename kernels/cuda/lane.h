#pragma once

#include <cstdint>

#include "kernels/accumulator.h"
#include "kernels/job.h"
#include "kernels/portable.h"

// The work of one GPU thread. It is plain C++, so the tests also run it without a GPU.
namespace gradparity::kernels {

constexpr int kLanes = 256;                ///< Threads in a thread block.
constexpr int64_t kTileBytes = 256 << 10;  ///< What a thread block takes of each tensor.
constexpr int kLoads = 2;                  ///< Of each tensor, by a thread at a time.

/// The widest load of a thread.
struct alignas(16) Chunk {
  uint64_t low;
  uint64_t high;
};
constexpr int64_t kChunkBytes = sizeof(Chunk);

/// An empty pair has one tile too, which writes its result.
GRADPARITY_SHARED int64_t tile_count(const Job& job) {
  return job.bytes() == 0 ? 1 : (job.bytes() + kTileBytes - 1) / kTileBytes;
}

/// `bytes` packed bytes from `offset` on, filled up with zeros, for any strides and alignment.
GRADPARITY_SHARED Chunk gather_chunk(const Layout& layout, int64_t offset, int bytes) {
  Chunk chunk{0, 0};
  int64_t unit = offset / layout.unit_size;
  for (int at = 0; at < bytes; ++unit) {
    const std::byte* from = layout.data;
    int64_t rest = unit;
    for (int axis = 0; axis + 1 < layout.rank; ++axis) {
      from += rest % layout.axes[axis].size * layout.axes[axis].step;
      rest /= layout.axes[axis].size;
    }
    from += rest * layout.axes[layout.rank - 1].step;
    for (int i = 0; i < layout.unit_size; ++i, ++at) {
      const uint64_t bits = static_cast<uint64_t>(from[i]) << (at % 8 * 8);
      chunk.low |= at < 8 ? bits : 0;
      chunk.high |= at < 8 ? 0 : bits;
    }
  }
  return chunk;
}

GRADPARITY_SHARED bool loads_whole_chunks(const Layout& layout) {
  return layout.packed() && reinterpret_cast<uintptr_t>(layout.data) % kChunkBytes == 0;
}

template <class T>
GRADPARITY_SHARED void add_chunks(Chunk reference, Chunk other, int64_t offset, int bytes,
                                  DiffAccumulator& accumulator) {
  constexpr int kSize = sizeof(T);
  accumulator.add_words(reference.low, other.low, offset / 8);
  if (bytes > 8) accumulator.add_words(reference.high, other.high, offset / 8 + 1);
  // The zeros that fill up a chunk change no sum and no count.
  if (reference.low == other.low && reference.high == other.high) {
    GRADPARITY_UNROLL
    for (int i = 0; i < kChunkBytes / kSize; ++i) accumulator.add_equal(load<T>(&reference, i));
    return;
  }
  GRADPARITY_UNROLL
  for (int i = 0; i < kChunkBytes / kSize; ++i) {
    accumulator.add_values(load<T>(&reference, i), load<T>(&other, i), offset / kSize + i);
  }
}

/// Neighbouring lanes take neighbouring chunks, so that their loads coalesce.
GRADPARITY_SHARED DiffAccumulator accumulate_lane(const Job& job, int64_t tile, int lane) {
  return with_type(job.element, [&](auto type) {
    using T = decltype(type);
    constexpr int64_t kStride = kLanes * kChunkBytes;
    const int64_t tile_end = (tile + 1) * kTileBytes;
    const int64_t end = tile_end < job.bytes() ? tile_end : job.bytes();
    int64_t offset = tile * kTileBytes + lane * kChunkBytes;
    DiffAccumulator accumulator;
    if (loads_whole_chunks(job.reference) && loads_whole_chunks(job.other)) {
      const auto* reference = reinterpret_cast<const Chunk*>(job.reference.data);
      const auto* other = reinterpret_cast<const Chunk*>(job.other.data);
      // Several loads are under way before the first is used, or their latency would set the pace.
      for (; offset + (kLoads - 1) * kStride + kChunkBytes <= end; offset += kLoads * kStride) {
        Chunk references[kLoads];
        Chunk others[kLoads];
        GRADPARITY_UNROLL
        for (int i = 0; i < kLoads; ++i) {
          references[i] = reference[(offset + i * kStride) / kChunkBytes];
          others[i] = other[(offset + i * kStride) / kChunkBytes];
        }
        GRADPARITY_UNROLL
        for (int i = 0; i < kLoads; ++i)
          add_chunks<T>(references[i], others[i], offset + i * kStride, kChunkBytes, accumulator);
      }
      for (; offset + kChunkBytes <= end; offset += kStride) {
        add_chunks<T>(reference[offset / kChunkBytes], other[offset / kChunkBytes], offset,
                      kChunkBytes, accumulator);
      }
    }
    for (; offset < end; offset += kStride) {
      const int bytes = static_cast<int>(end - offset < kChunkBytes ? end - offset : kChunkBytes);
      add_chunks<T>(gather_chunk(job.reference, offset, bytes),
                    gather_chunk(job.other, offset, bytes), offset, bytes, accumulator);
    }
    return accumulator;
  });
}

}  // namespace gradparity::kernels
