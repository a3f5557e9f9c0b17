#include "cases/known.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace gradparity {
namespace {

std::vector<Mode> varied(const Record& record, Axes axes) {
  // The given precision may be fp32, which has no "backward inside autocast" mode.
  if (axes.contains("precision") && record.mode.backward == Backward::inside) {
    axes.emplace("backward", "outside,inside");
  }
  for (const AxisValue& setting : axis_values(record.mode))
    axes.emplace(setting.axis, setting.value);
  return expand(axes);
}

/// "2.9.0+cpu" is {2, 9}.
std::pair<long, long> minor_version(const std::string& text) {
  char* rest = nullptr;
  const long major = std::strtol(text.c_str(), &rest, 10);
  return {major, *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0};
}

}  // namespace

const KnownFailure& known_failure(const std::string& name) {
  std::vector<std::string> names{"case:all"};
  for (const KnownFailure& known : known_failures()) {
    if (known.name == name) return known;
    names.push_back("case:" + known.name);
  }
  throw unknown("known failure", "case:" + name, names);
}

std::vector<Mode> modes_of(const KnownFailure& known, const Axes& given) {
  std::vector<Mode> modes;
  for (const Record& record : known.records) {
    for (const Mode& mode : varied(record, given)) {
      if (!std::ranges::contains(modes, mode)) modes.push_back(mode);
    }
  }
  return modes;
}

const Record* record_of(const KnownFailure& known, const Mode& mode) {
  for (const Record& record : known.records) {
    if (record.mode == mode) return &record;
  }
  return nullptr;
}

bool holds_on(const KnownFailure& known, const std::map<std::string, std::string>& environment) {
  return std::ranges::all_of(known.versions, [&](const Versions& range) {
    const auto found = environment.find(range.library);
    if (found == environment.end()) return false;
    const auto version = minor_version(found->second);
    return minor_version(range.first) <= version && version <= minor_version(range.last);
  });
}

std::string describe_versions(const KnownFailure& known) {
  std::vector<std::string> words;
  words.reserve(known.versions.size());
  for (const auto& [library, first, last] : known.versions) {
    words.push_back(fmt::format("{} {}{}", library, first, first == last ? "" : " to " + last));
  }
  return fmt::to_string(fmt::join(words, " and "));
}

}  // namespace gradparity
