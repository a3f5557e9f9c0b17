#pragma once

#include <map>
#include <string>
#include <vector>

#include "schedule/messages.h"
#include "schedule/process.h"

namespace gradparity {

/// How to start a host. The number of its socket is added to the arguments.
struct Launch {
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;  ///< Beside the inherited one.

  auto operator<=>(const Launch&) const = default;
};

/// The scheduler's handle on a process that has loaded a host and forks workers from itself.
/// Its methods throw UsageError if the host refuses, or cannot start.
class WarmParent {
 public:
  explicit WarmParent(const Launch& launch);
  WarmParent(const WarmParent&) = delete;
  WarmParent& operator=(const WarmParent&) = delete;
  ~WarmParent();

  std::vector<std::string> expand(const Request& request);
  /// Gives the versions of the host's libraries.
  std::map<std::string, std::string> warm(const std::vector<Request>& requests);

  pid_t fork_worker(const Channel& channel, const Fd& output);
  /// Ends the worker with all that it started. Gives how it ended.
  std::string reap(pid_t worker);

 private:
  Reply reply();

  std::string program_;
  pid_t pid_ = -1;
  Channel channel_;
  Capture output_;
};

}  // namespace gradparity
