#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "reports/result.h"

namespace gradparity {

enum class Format { html, markdown, junit, json, compatibility };

template <>
struct Names<Format> {
  static constexpr std::string_view what = "format";
  static constexpr std::array values{"html", "markdown", "junit", "json", "compatibility"};
};

/// One document. For html it is index.html, whose links lead to the pages that write_folder makes.
std::string render(const Report& report, Format format);

/// "index.html", "report.md" and so on.
std::string_view file_name(Format format);

// The three that write never replace or remove a file that gradparity did not write. All throw
// UsageError, and nothing else, for a fault of the files or the disk. After prepare_folder or
// write_folder, other processes are refused both for that folder until this one ends, so two runs
// cannot mix.

/// For the start of a run: makes the folder, proves that it can be written, and removes the report
/// of an earlier run, so that an interrupted run never reads as a pass.
void prepare_folder(const std::filesystem::path& folder);

/// report.json, junit.xml, report.md, index.html, and a page and a JSON file for each model under
/// models/. Each is replaced atomically, and files of models that are gone are removed.
void write_folder(const Report& report, const std::filesystem::path& folder);

/// The files of one format alone. Returns the path of its main file.
std::filesystem::path write_format(const Report& report, Format format,
                                   const std::filesystem::path& folder);

/// From a folder, or from the path of a report.json.
Report read_folder(const std::filesystem::path& path);

}  // namespace gradparity
