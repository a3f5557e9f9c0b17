#pragma once

#include "recording/observation.h"

namespace gradparity {

/// Whether each recomputation reproduced its forward bit for bit, no extra custom Function ran, and
/// the loss is precise enough that equal losses mean equal forwards. If the losses are equal too,
/// only the backward's summation order can differ. Needs no trace.
bool replays_exactly(const Run& control, const Run& run);

}  // namespace gradparity
