#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "models/tables.h"

namespace gradparity::models {

using Size = std::optional<int64_t>;
using Lookup = std::function<Size(const std::string& name)>;

/// The value of a formula from the JSON tables, such as "(image_size or 64) / patch_size".
///
/// A formula has integers, names, parentheses, `min(a, b)` and, from the lowest precedence, `or`,
/// `+ -` and `* /`. An unknown name has no value, nor has arithmetic on it or a division by zero.
/// `a or b` is b only if a has no value: unlike in Python, 0 is a value. `min` ignores an argument
/// that has no value. Throws std::invalid_argument if the formula is malformed.
Size evaluate(std::string_view formula, const Lookup& lookup);

/// The integer at a path such as "vision_config.image_size.1". An index into a lone integer gives
/// that integer, since configs write a square size either way. "#" counts the items of a list,
/// and "last" picks its last.
Size size_at(const Json& config, std::string_view path);

/// The value of a formula whose names are paths into `config`.
Size evaluate_in(const Json& config, const std::string& formula);

/// The first rule of a table of shrinking.json whose "keys" match `key`, and whose "if", where it
/// has one, has a value in `config`. Null if there is none.
const Json* rule_for(const char* table, const std::string& key, const Json& config);

}  // namespace gradparity::models
