#pragma once

#include <filesystem>

#include "reports/result.h"

namespace gradparity {

/// The folders of this machine that a published report should not name.
struct LocalFolders {
  std::filesystem::path project;  ///< The working directory.
  std::filesystem::path package;  ///< The folder that holds gradparity's Python package.
  std::filesystem::path home;
};

/// Rewrites the paths in a report's findings, messages, commands and output. One in an installed
/// library starts at its package, one in the project at the project, and any other in the home
/// folder at `~`. Subjects keep the names that the user gave them.
void make_paths_relative(Report& report, const LocalFolders& folders);

}  // namespace gradparity
