#include "cases/matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>
#include <tuple>

namespace gradparity {
namespace {

template <Named Enum>
std::vector<Enum> chosen(const Axes& axes) {
  const std::string axis{Names<Enum>::what};
  std::string list{axes.contains(axis) ? axes.at(axis) : Names<Enum>::defaults};
  std::ranges::replace(list, ',', ' ');
  std::ranges::transform(list, list.begin(), [](unsigned char c) { return std::tolower(c); });
  std::istringstream words(list);
  std::vector<Enum> values;
  for (std::string word; words >> word;) {
    for (const Enum value : word == "all" ? every<Enum>() : std::vector{parse<Enum>(word)}) {
      if (!std::ranges::contains(values, value)) values.push_back(value);
    }
  }
  if (values.empty()) {
    throw UsageError{fmt::format("--{} needs a value, such as {}", axis, Names<Enum>::defaults)};
  }
  return values;
}

}  // namespace

std::vector<AxisHelp> axis_help() {
  std::vector<AxisHelp> help;
  each_axis([&]<class Enum>(Enum Mode::*) {
    const std::string axis{Names<Enum>::what};
    help.push_back({axis,
                    {Names<Enum>::values.begin(), Names<Enum>::values.end()},
                    std::string(Names<Enum>::defaults)});
  });
  return help;
}

std::vector<Mode> expand(const Axes& axes) {
  std::vector<std::string> known;
  for (const AxisHelp& help : axis_help()) known.push_back(help.axis);
  for (const auto& [axis, list] : axes) {
    if (!std::ranges::contains(known, axis)) throw unknown("axis", axis, known);
  }
  std::vector<Mode> modes{Mode{}};
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    const std::vector<Enum> values = chosen<Enum>(axes);
    std::vector<Mode> product;
    for (Mode mode : modes) {
      for (const Enum value : values) {
        mode.*axis = value;
        product.push_back(mode);
      }
    }
    modes = std::move(product);
  });
  std::erase_if(modes, [](const Mode& mode) {
    return !has_autocast(mode.precision) && mode.backward == Backward::inside;
  });
  if (modes.empty()) {
    throw UsageError{
        "--backward inside needs autocast, and fp32 has none: add --precision bf16 or fp16"};
  }
  std::ranges::sort(modes, {}, [](const Mode& m) {
    return std::tuple{m.parallel, m.step, training_setup(m), m.precision, m.backward, m.checkpoint};
  });
  return modes;
}

bool share_control(const Mode& a, const Mode& b) { return with_checkpoint(a, b.checkpoint) == b; }

}  // namespace gradparity
