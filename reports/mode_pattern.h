#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cases/matrix.h"

namespace gradparity {

/// The modes that have one of the listed values on each listed axis. An axis that is left out
/// matches any value, so the default pattern matches every mode.
struct ModePattern {
  /// For the place of an axis in Mode, a bit for each of its enumerators.
  std::map<size_t, unsigned> values;

  bool matches(const Mode& mode) const;
  bool operator==(const ModePattern&) const = default;
};

struct AxisChoice {
  std::string axis;
  std::vector<std::string> values;
};

/// The listed axes by name, in the order of Mode.
std::vector<AxisChoice> choices(const ModePattern& pattern);

/// A few wide patterns that together match each of `wanted` and no other mode of `among`.
std::vector<ModePattern> cover(const std::set<Mode>& wanted, const std::set<Mode>& among);

/// Says which of `among` are `wanted`: "reentrant, bf16|fp16, backward inside", or "every mode".
std::string describe_modes(const std::set<Mode>& wanted, const std::set<Mode>& among);

/// A value alone, or with its axis where it would be unclear: "bf16", "parallel none".
std::string describe_value(std::string_view axis, std::string_view value);

}  // namespace gradparity
