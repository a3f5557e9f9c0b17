#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gradparity::fuzz {

/// One parser. libFuzzer drives it in `./dev fuzz`, and a unit test replays its seeds.
struct Target {
  std::string name;
  /// True if the input was accepted, and false if it was refused in the documented way. Any
  /// exception is a finding.
  bool (*run)(const std::string& input);
  std::vector<std::string> seeds;  ///< Inputs that it accepts.
};

std::vector<Target> text_targets();
std::vector<Target> binary_targets();
std::vector<Target> all_targets();

/// Throws std::logic_error unless the property holds.
void require(bool holds, const char* property);

/// Writes a file into a temporary folder, which lasts as long as the process.
std::filesystem::path scratch_file(const std::string& name, std::string_view bytes);

}  // namespace gradparity::fuzz
