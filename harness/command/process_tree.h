#pragma once

#include <sys/types.h>

#include <vector>

namespace gradparity {

/// The living processes below `root`.
std::vector<pid_t> descendants(pid_t root);

/// Kills them, and returns once none can run any more. This process must be a subreaper above
/// `root`, or a process that is started meanwhile could get away.
void kill_descendants(pid_t root);

}  // namespace gradparity
