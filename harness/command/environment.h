#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "cases/request.h"

namespace gradparity {

/// Puts the preloaded library into the scratch folder, with the variables that it sets in every
/// process: those that attach gradparity, and those that keep experiment trackers offline. Gives
/// the variables with which to start the command.
std::map<std::string, std::string> prepare_environment(const std::filesystem::path& package,
                                                       const std::filesystem::path& scratch,
                                                       const Options& options);

}  // namespace gradparity
