#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace gradparity::models {

using Json = nlohmann::json;

/// shrinking.json: how to shrink a config's keys, by patterns over their names.
const Json& shrinking();

/// recipes.json: which class to train, and what to pass for each argument of its forward.
const Json& recipes();

/// One field of what architectures.json says of a model type: every matching entry, merged in
/// order. An empty object if none has it.
Json particular(const std::string& model_type, const std::string& field);

/// The `model_type` of a config, or "" if it has none.
std::string type_of(const Json& config);

}  // namespace gradparity::models
