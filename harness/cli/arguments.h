#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gradparity::cli {

struct Flag {
  std::string name;
  std::string value;  ///< What the help calls its value. Empty for a flag that takes none.
  std::string help;
  std::vector<std::string> choices;  ///< For completion.
};

/// What the user typed after the command. Accessors throw UsageError for a malformed value.
struct Arguments {
  std::string program;  ///< argv[0]
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>> flags;

  [[nodiscard]] bool has(const std::string& flag) const { return flags.contains(flag); }
  /// The last value given.
  [[nodiscard]] std::string text(const std::string& flag, const std::string& otherwise = "") const;
  [[nodiscard]] int64_t integer(const std::string& flag, int64_t otherwise, int64_t least,
                                int64_t most) const;
  [[nodiscard]] double seconds(const std::string& flag, double otherwise) const;
};

struct Command {
  std::string name;
  std::string operands;  ///< As the help shows them.
  std::string summary;
  size_t least_operands = 0;
  size_t most_operands = 0;
  std::vector<Flag> flags;
  int (*run)(const Arguments&) = nullptr;
  bool takes_a_command = false;  ///< Its own flags end at the first operand.
};

inline constexpr size_t kAnyNumber = SIZE_MAX;

/// Throws UsageError with the nearest valid flag. With --help, the operands are not counted.
Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);

std::string help(const Command& command);

}  // namespace gradparity::cli
