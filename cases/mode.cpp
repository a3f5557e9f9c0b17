#include "cases/mode.h"

namespace gradparity {

std::vector<AxisValue> axis_values(const Mode& mode) {
  std::vector<AxisValue> values;
  each_axis([&]<class Enum>(Enum Mode::*axis) {
    values.push_back({Names<Enum>::what, name(mode.*axis)});
  });
  return values;
}

std::string label(const Mode& mode) {
  std::string text;
  for (const AxisValue& one : axis_values(mode)) {
    if (!text.empty()) text += '/';
    text += one.value;
  }
  return text;
}

bool is_reentrant(Checkpoint flavour) {
  return flavour != Checkpoint::as_configured && flavour != Checkpoint::non_reentrant &&
         flavour != Checkpoint::selective && flavour != Checkpoint::offload;
}

}  // namespace gradparity
