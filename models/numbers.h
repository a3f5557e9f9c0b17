#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "models/tables.h"

namespace gradparity::models {

using Visit = std::function<void(const std::string& key, Json& number)>;

/// Visits each number at any depth, with the key that it or its list is under.
void each_number(Json& value, const Visit& visit, const std::string& key = "");

/// The ids that a config, or one nested in it, gives a meaning: padding, placeholders and the like.
std::set<int64_t> special_tokens(Json config);

}  // namespace gradparity::models
