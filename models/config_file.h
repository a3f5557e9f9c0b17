#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "models/tables.h"

namespace gradparity::models {

/// The settings in a transformers config.json, without those that would make the library fetch
/// code or weights. Infinity and NaN are given as transformers writes them: {"__float__": "NaN"}.
/// Throws UsageError if it is no such config, or asks for more than the limits of shrinking.json.
Json read_config(const std::filesystem::path& file);

/// Makes integers of the whole numbers that were written like 5e7 or 32.0: where the config class
/// has an integer by default or, if it has no number there, where the key names a size or a token.
void restore_integers(Json& settings, const Json& defaults);

/// Throws UsageError unless the weights in `folder` are all safetensors files.
void check_weights(const std::filesystem::path& folder);

/// Throws UsageError if a model is too large to check: a shrunk one by a fixed limit, any other by
/// this machine's memory. `largest` names its largest tensor.
void check_size(int64_t elements, const std::string& largest, bool shrunk);

}  // namespace gradparity::models
