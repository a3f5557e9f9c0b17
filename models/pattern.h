#pragma once

#include <string>

namespace gradparity::models {

/// Whether the RE2 regular expression matches the whole of `text`. Each pattern is compiled once.
/// Throws std::invalid_argument if it is malformed.
bool matches(const std::string& pattern, const std::string& text);

}  // namespace gradparity::models
