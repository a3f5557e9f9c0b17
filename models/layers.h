#pragma once

#include "models/tables.h"

namespace gradparity::models {

/// Cuts the main stack of one config (not its nested ones) down to the first layer of each kind,
/// and at least two. Two layers are of one kind if every key that speaks of single layers says the
/// same of both. Those keys are renumbered to match.
void thin_layers(Json& config);

}  // namespace gradparity::models
