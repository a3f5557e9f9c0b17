#pragma once

#include <filesystem>

namespace gradparity {

/// Makes this process the warm parent of training commands, as `serve` does for a host. `package`
/// is the folder of the Python package. After SIGTERM it exits once its commands' files are back.
void serve_commands(const std::filesystem::path& package, int fd);

}  // namespace gradparity
