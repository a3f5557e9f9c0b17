#pragma once

#include <string>

namespace gradparity {

/// Where a subject comes from, which decides the host that runs it. A `live` one is an object in
/// a process that has called the Python API. A `command` is a shell command that trains.
enum class Source { transformers, python, native, plugin, known, suite, live, command };

struct SubjectName {
  Source source = Source::transformers;
  /// The file or module for `python` and `plugin`, the text after the prefix for `native`,
  /// `known` and `command`, and otherwise the subject as it was written.
  std::string place;
  std::string function;  ///< For `python`, and for a `plugin` that names one of its subjects.
};

inline constexpr std::string_view kCommandPrefix = "exec:";

/// Throws UsageError, with the nearest valid spelling, if it names no file and has no known form.
SubjectName parse_subject(const std::string& subject);

}  // namespace gradparity
