#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "cases/request.h"

namespace gradparity {

/// The variables that a command gets beside the inherited ones: those that load gradparity into its
/// processes, make its runs alike, and keep experiment trackers offline.
std::map<std::string, std::string> command_environment(const std::filesystem::path& package,
                                                       const std::filesystem::path& scratch,
                                                       const Options& options);

}  // namespace gradparity
