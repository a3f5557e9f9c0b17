#include "cases/mode.h"

namespace gradparity {

std::vector<AxisValue> axis_values(const Mode& mode) {
  std::vector<AxisValue> values;
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    const auto& row = row_of(mode.*axis);
    values.push_back(
        {Names<Enum>::what, row.id, row.runs_in, row.imports, Names<Enum>::defaults == row.id});
  });
  return values;
}

std::string label(const Mode& mode) {
  std::string text;
  each_axis([&](auto axis) {
    if (is_named(mode.*axis)) (text += text.empty() ? "" : "/") += name(mode.*axis);
  });
  return text;
}

}  // namespace gradparity
