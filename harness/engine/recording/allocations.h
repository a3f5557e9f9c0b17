#pragma once

#include <cstdint>
#include <vector>

/// Counts the live storages of torch, whoever holds them. Saved-tensor hooks would miss those
/// kept on a ctx or a module, and a dispatch mode would change which kernels run. Once a pass has
/// allocated on a GPU, the host's memory no longer counts, apart from random states.
///
/// While it is on, new CPU storages are also filled with a fixed pattern. Code that reads unwritten
/// memory then goes wrong every time, instead of sometimes finding the right values left there.
namespace gradparity::allocations {

/// Blocks with this tag are left out of the totals.
inline constexpr int kUncounted = -2;

struct Allocation {
  uint64_t address = 0;
  int64_t bytes = 0;
  int tag = -1;
  bool recomputed = false;
};

/// Resets the counts and starts tracking. If torch's allocator cannot be hooked, they stay zero.
void start();
void stop();

/// What torch's CUDA allocator reports for each block: its size, which is negative as it is freed.
void record_gpu_block(void* address, int64_t bytes);

/// Blocks allocated from now on carry `tag`.
void set_tag(int tag);

/// Blocks allocated from now on count as made by a recomputation, or no longer do.
void set_recomputing(bool recomputing);

/// Bytes since `start`.
struct Totals {
  int64_t allocated = 0;  ///< Includes freed blocks.
  int64_t live = 0;
  int64_t peak = 0;
  int64_t live_recomputed = 0;
  bool uses_gpu = false;  ///< In this pass or an earlier one.
};
Totals totals();

std::vector<Allocation> live();

/// Marks the live block at `address` with `tag`. Gives it as it was, or an empty one.
Allocation retag(uint64_t address, int tag);

}  // namespace gradparity::allocations
