#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gradparity {

/// Stands near the top of each file of a report. Only such a file is ever replaced or removed.
inline constexpr std::string_view kGeneratedMark = "gradparity-generated";

/// Users' text as valid UTF-8 that no terminal or XML parser acts on. Colour codes are dropped;
/// other control characters, apart from newline and tab, are spelt out as \x07 or \u202e.
std::string printable(std::string_view text);

/// Printable, with each run of white space as one space, and cut to about `limit` bytes.
std::string one_line(std::string_view text, size_t limit = std::string::npos);

/// Printable lines of at most 100 columns, each ending in a newline. The first starts with `lead`,
/// and the others are indented as far. A word that is too long stays whole.
std::string paragraph(std::string_view lead, std::string_view text);

/// The end of a long text, from the start of a line if there is one, in about `limit` bytes.
std::string tail(std::string_view text, size_t limit);

std::vector<std::string> lines_of(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Appends those that `list` does not have yet.
void add_new(std::vector<std::string>& list, const std::vector<std::string>& more);

/// "reproduce: COMMAND" on one line, however long, so that it can be copied. Empty without one.
std::string reproduce_line(std::string_view command, const std::string& indent);

/// "a, b, c and 9 more"
std::string some_of(const std::vector<std::string>& names, size_t shown = 3);

/// "1 case", "2 cases"
std::string counted(size_t count, std::string_view noun);

/// "512 B", "1.5 MiB"
std::string byte_size(int64_t bytes);

inline const char* python_bool(bool value) { return value ? "True" : "False"; }

}  // namespace gradparity
