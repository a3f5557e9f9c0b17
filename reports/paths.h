#pragma once

#include <filesystem>

#include "reports/result.h"

namespace gradparity {

/// The folders of this machine that a published report should not name.
struct LocalFolders {
  std::filesystem::path project;  ///< The working directory.
  std::filesystem::path package;  ///< The folder that holds gradparity's Python package.
  std::filesystem::path home;
  std::filesystem::path report;  ///< Absolute. Its scripts are told the way to the project.
};

/// Rewrites the paths in a report's findings, messages, commands and output. Each becomes relative
/// to the installed package, the project or `~`, whichever holds it. Subjects keep the names that
/// the user gave them.
void make_paths_relative(Report& report, const LocalFolders& folders);

}  // namespace gradparity
