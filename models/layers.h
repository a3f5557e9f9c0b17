#pragma once

#include "models/tables.h"

namespace gradparity::models {

/// Cuts the main stack of one config (not its nested ones) down to the first layer of each kind,
/// and at least two. Two layers are of one kind if every per-layer key of the config gives both the
/// same setting. Those keys are renumbered to match.
void thin_layers(Json& config);

}  // namespace gradparity::models
