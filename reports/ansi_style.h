#pragma once

#include <fmt/core.h>

#include <array>
#include <string>
#include <string_view>

#include "cases/outcome.h"

namespace gradparity {

/// Colours text for a terminal, or leaves it plain.
struct AnsiStyle {
  bool colour = false;

  std::string operator()(std::string_view code, std::string_view text) const {
    return colour ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
  }
  std::string operator()(Status status, std::string_view text) const {
    constexpr std::array kCodes{"1;31", "35", "33", "32", "2"};
    return (*this)(kCodes.at(static_cast<size_t>(status)), text);
  }
  std::string bold(std::string_view text) const { return (*this)("1", text); }
};

}  // namespace gradparity
