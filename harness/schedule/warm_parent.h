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
  /// One that another process has started, and will end.
  explicit WarmParent(Fd socket) : program_("the calling process"), channel_(std::move(socket)) {}
  WarmParent(const WarmParent&) = delete;
  WarmParent& operator=(const WarmParent&) = delete;
  ~WarmParent();

  std::vector<std::string> expand(const Request& request);
  /// Gives the versions of the host's libraries.
  std::map<std::string, std::string> warm(const std::vector<Request>& requests);

  /// The user's own files that it had loaded by then.
  [[nodiscard]] const std::vector<std::string>& sources() const { return sources_; }

  pid_t fork_worker(const Channel& channel, const Fd& output);
  /// Ends the worker with all that it started. Gives how it ended.
  std::string reap(pid_t worker);
  /// The same, without waiting for its memory to be freed.
  void dismiss(pid_t worker);

 private:
  Reply reply();

  std::string program_;
  pid_t pid_ = -1;
  Channel channel_;
  Capture output_;
  std::vector<std::string> sources_;
};

}  // namespace gradparity
