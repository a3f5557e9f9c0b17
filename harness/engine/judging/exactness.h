#pragma once

#include "recording/observation.h"

namespace gradparity {

/// Whether each recomputation gave its forward's very results, with no custom Function beside the
/// control's and a loss fine enough that an equal one means an equal forward. If the losses are
/// equal too, only the sums of the backward pass can differ. It takes no trace.
bool replays_exactly(const Run& control, const Run& run);

}  // namespace gradparity
