#pragma once

#include <optional>
#include <string>

#include "judging/trial_cache.h"

namespace gradparity {

inline constexpr const char* kMemoryNotCounted =
    "memory could not be counted with this build of torch, so it is unknown whether "
    "checkpointing frees any; torch from pip or conda-forge can be measured, on a GPU with its "
    "default allocator";

/// Activations that checkpointing should have freed, and did not.
struct KeptMemory {
  bool by_recomputation = false;  ///< Otherwise the forward keeps them.
  std::string message;
};

/// Looks at what the forward keeps, at what piles up during the backward, and at what is left after
/// it. Memory must have been counted on both sides.
std::optional<KeptMemory> find_kept_memory(TrialCache& trials, const Trial& trial);

struct PassIndex {
  size_t step = 0;
  size_t pass = 0;

  [[nodiscard]] const PassMemory& in(const Observation& run) const {
    return run.steps.at(step).passes.at(pass);
  }
};

/// The pass whose memory is judged: the last that has a region, since by then tables that are built
/// on first use are no longer new.
std::optional<PassIndex> measured_pass(const Observation& run, const Observation& control);

/// "1.5 MB"
std::string describe_bytes(int64_t bytes);

}  // namespace gradparity
