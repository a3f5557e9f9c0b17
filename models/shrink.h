#pragma once

#include <string>

#include "models/tables.h"

namespace gradparity::models {

/// Makes a transformers config, with those nested in it, tiny and turns its dropout on. What makes
/// the architecture different stays: each kind of layer, grouped heads, experts, tied weights. A
/// config that is already small keeps its sizes. Returns a note of what was done.
std::string shrink(Json& config);

}  // namespace gradparity::models
