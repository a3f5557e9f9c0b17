#pragma once

#include <optional>
#include <string>

#include "judging/trial_cache.h"

namespace gradparity {

/// Activations that checkpointing should have freed, and did not.
struct KeptMemory {
  bool by_recomputation = false;  ///< Otherwise the forward keeps them.
  std::string message;
};

/// Looks at what the forward keeps, at what piles up during the backward, and at what is left after
/// it. Memory must have been counted on both sides.
std::optional<KeptMemory> find_kept_memory(TrialCache& trials, const Trial& trial);

/// Memory is counted in the last pass of each step. This is the last step in which that pass has a
/// region, so that tables which are built on first use are no longer new.
std::optional<size_t> measured_step(const Observation& run, const Observation& control);

/// "1.5 MB"
std::string describe_bytes(int64_t bytes);

}  // namespace gradparity
