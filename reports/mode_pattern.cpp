#include "reports/mode_pattern.h"

#include <algorithm>

#include "reports/text.h"

namespace gradparity {
namespace {

/// Calls `visit(place of the axis, bit of the mode's value)` for each axis.
template <class Visit>
void each_bit(const Mode& mode, Visit&& visit) {
  size_t place = 0;
  each_axis([&](auto axis) { visit(place++, 1U << static_cast<unsigned>(mode.*axis)); });
}

template <class Modes>
size_t count_matches(const ModePattern& pattern, const Modes& modes) {
  return std::ranges::count_if(modes, [&](const Mode& mode) { return pattern.matches(mode); });
}

/// Grows the pattern of `seed` alone: first by whole axes, then by single values.
ModePattern widest(const Mode& seed, const std::set<Mode>& wanted,
                   const std::vector<Mode>& avoided) {
  ModePattern pattern;
  each_bit(seed, [&](size_t place, unsigned bit) { pattern.values[place] = bit; });
  each_bit(seed, [&](size_t place, unsigned) {
    ModePattern wider = pattern;
    wider.values.erase(place);
    if (count_matches(wider, avoided) == 0) pattern = wider;
  });
  const std::vector<AxisHelp> axes = axis_help();
  for (auto& [place, bits] : pattern.values) {
    for (size_t value = 0; value < axes[place].values.size(); ++value) {
      const unsigned before = bits;
      const size_t matched = count_matches(pattern, wanted);
      bits |= 1U << value;
      if (count_matches(pattern, wanted) == matched || count_matches(pattern, avoided) > 0) {
        bits = before;
      }
    }
  }
  return pattern;
}

bool any_matches(const std::vector<ModePattern>& patterns, const Mode& mode) {
  return std::ranges::any_of(patterns,
                             [&](const ModePattern& pattern) { return pattern.matches(mode); });
}

}  // namespace

bool ModePattern::matches(const Mode& mode) const {
  bool all = true;
  auto listed = values.begin();
  each_bit(mode, [&](size_t place, unsigned bit) {
    if (listed != values.end() && listed->first == place) all &= ((listed++)->second & bit) != 0;
  });
  return all;
}

std::vector<AxisChoice> choices(const ModePattern& pattern) {
  const std::vector<AxisHelp> axes = axis_help();
  std::vector<AxisChoice> listed;
  for (const auto& [place, bits] : pattern.values) {
    const AxisHelp& axis = axes.at(place);
    listed.push_back({axis.axis, {}});
    for (size_t value = 0; value < axis.values.size(); ++value) {
      if ((bits >> value & 1U) != 0) listed.back().values.push_back(axis.values[value]);
    }
  }
  return listed;
}

std::vector<ModePattern> cover(const std::set<Mode>& wanted, const std::set<Mode>& among) {
  std::vector<Mode> avoided;
  std::ranges::set_difference(among, wanted, std::back_inserter(avoided));
  std::vector<ModePattern> patterns;
  for (const Mode& mode : wanted) {
    if (!any_matches(patterns, mode)) patterns.push_back(widest(mode, wanted, avoided));
  }
  // Later patterns may have made an earlier one needless.
  for (size_t i = patterns.size(); i-- > 0;) {
    std::vector<ModePattern> others = patterns;
    others.erase(others.begin() + static_cast<ptrdiff_t>(i));
    if (std::ranges::all_of(wanted, [&](const Mode& mode) { return any_matches(others, mode); })) {
      patterns = std::move(others);
    }
  }
  return patterns;
}

std::string describe_modes(const std::set<Mode>& wanted, const std::set<Mode>& among) {
  std::vector<std::string> descriptions;
  for (const ModePattern& pattern : cover(wanted, among)) {
    std::vector<std::string> axes;
    for (const AxisChoice& choice : choices(pattern)) {
      axes.push_back(describe_value(choice.axis, join(choice.values, "|")));
    }
    descriptions.push_back(axes.empty() ? "every mode" : join(axes, ", "));
  }
  return join(descriptions, "; ");
}

std::string describe_value(std::string_view axis, std::string_view value) {
  // Words such as "inside", "full" and "none" say nothing without their axis.
  bool unclear = axis == Names<Backward>::what;
  if (axis != Names<Checkpoint>::what && axis != Names<Precision>::what) {
    for (const AxisValue& plain : axis_values({}))
      unclear |= plain.axis == axis && value.starts_with(plain.value);
  }
  return (unclear ? std::string(axis) + ' ' : "") + std::string(value);
}

}  // namespace gradparity
