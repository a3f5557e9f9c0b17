#pragma once

#include <map>
#include <string>
#include <vector>

#include "cases/mode.h"

namespace gradparity {

/// The axes as users give them: an axis's name to a comma-separated list, or "all". An axis that
/// is left out takes its defaults.
using Axes = std::map<std::string, std::string>;

struct AxisHelp {
  std::string axis;
  std::vector<std::string> values;
  std::string defaults;
};
std::vector<AxisHelp> axis_help();

/// The product of the axes, without repeats. Modes that share a control are next to each other.
/// Throws UsageError for an unknown axis or value, and for a product with no mode.
std::vector<Mode> expand(const Axes& axes);

/// Whether two modes differ in their variant alone, so that one control serves both.
bool share_control(const Mode& a, const Mode& b);

}  // namespace gradparity
