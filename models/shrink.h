#pragma once

#include <string>

#include "models/tables.h"

namespace gradparity::models {

/// Where a config came from. A user's config that is already small keeps its sizes; a library's
/// default config is always shrunk.
enum class Origin { kUser, kDefaults };

/// Makes a transformers config, with those nested in it, tiny and turns its dropout on. What makes
/// the architecture different stays: each kind of layer, grouped heads, experts, tied weights.
/// Returns a note of what was done.
std::string shrink(Json& config, Origin origin);

}  // namespace gradparity::models
