#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gradparity {

/// Bad usage or bad input. Its message is the one line that the user sees, with exit status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The choice that is fewest edits away from `typed`, ignoring case. Empty if there are none.
std::string nearest(std::string_view typed, const std::vector<std::string>& choices);

/// "unknown WHAT 'typed': did you mean 'nearest'?"
UsageError unknown(std::string_view what, std::string_view typed,
                   const std::vector<std::string>& choices);

}  // namespace gradparity
