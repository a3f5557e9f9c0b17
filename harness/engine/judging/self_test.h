#pragma once

#include <optional>
#include <string>

#include "recording/host.h"

// A host sees a model through hooks in torch, and a new release of torch may get past one of them.
// So before any subject, each host runs a tiny model with a known fault.
//
// That model arrives with checkpointing on. It calls one module in a reentrant region, one in a
// non-reentrant region and one in a custom Function that recomputes it. Each scales its input by a
// factor that changes after the forward, so that the recomputations are wrong.

namespace gradparity {

/// Runs the model in this process, which cannot be reused. Returns what the hooks missed.
std::optional<std::string> run_self_test(Host& host);

/// The same from the two records.
std::optional<std::string> unseen_in_self_test(const Observation& control, const Observation& run);

}  // namespace gradparity
