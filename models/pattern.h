#pragma once

#include <string>

namespace gradparity::models {

/// Whether the regular expression matches the whole of `text`. Each pattern is compiled once.
bool matches(const std::string& pattern, const std::string& text);

}  // namespace gradparity::models
