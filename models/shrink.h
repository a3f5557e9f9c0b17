#pragma once

#include <string>

#include "models/tables.h"

namespace gradparity::models {

/// Whose sizes a config has. A user who made a config small meant it; a library's defaults are
/// shrunk whatever their size.
enum class Origin { kUser, kDefaults };

/// Makes a transformers config, with those nested in it, tiny and turns its dropout on. What makes
/// the architecture different stays: each kind of layer, grouped heads, experts, tied weights.
/// Returns a note of what was done.
std::string shrink(Json& config, Origin origin);

}  // namespace gradparity::models
