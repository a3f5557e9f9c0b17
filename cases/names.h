#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <string_view>
#include <vector>

#include "cases/error.h"

namespace gradparity {

/// Specialised for each enum that users read or write: `what` it is called, and its `values` in
/// the order of the enumerators.
template <class Enum>
struct Names;

/// The ids of a table, which must have a row for each enumerator, in their order.
template <class Row, size_t Count>
consteval std::array<const char*, Count> ids_of(const std::array<Row, Count>& rows) {
  std::array<const char*, Count> ids{};
  for (size_t index = 0; index < Count; ++index) {
    if (static_cast<size_t>(rows[index].value) != index) throw "a row is missing or out of order";
    ids[index] = rows[index].id;
  }
  return ids;
}

template <class Enum>
concept Named = requires { Names<Enum>::values; };

template <Named Enum>
constexpr std::string_view name(Enum value) {
  return Names<Enum>::values.at(static_cast<size_t>(value));
}

template <Named Enum>
std::vector<Enum> every() {
  std::vector<Enum> values;
  values.reserve(Names<Enum>::values.size());
  for (size_t i = 0; i < Names<Enum>::values.size(); ++i) values.push_back(static_cast<Enum>(i));
  return values;
}

/// The value that `text` names, in any letter case. Throws UsageError with the nearest name.
template <Named Enum>
Enum parse(std::string_view text) {
  const auto same = [](unsigned char typed, char known) { return std::tolower(typed) == known; };
  for (const Enum value : every<Enum>()) {
    if (std::ranges::equal(text, name(value), same)) return value;
  }
  throw unknown(Names<Enum>::what, text, {Names<Enum>::values.begin(), Names<Enum>::values.end()});
}

}  // namespace gradparity
