#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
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

/// Runs a program that is no host, with this socket. Gives its wait status and what it printed.
std::pair<int, std::string> run_to_the_end(const Launch& launch, int socket);

/// The variables that a host needs, to run its trials on this device.
std::map<std::string, std::string> host_environment(Device device);

/// A warm parent has died, and could not be started again.
struct ParentLost : std::runtime_error {
  using std::runtime_error::runtime_error;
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

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// For a program that is to use this parent in the caller's place.
  [[nodiscard]] int socket() const { return channel_.fd(); }
  std::vector<std::string> expand(const Request& request);
  /// Gives the versions of the host's libraries. If loading them starts CUDA, the parent is started
  /// again without them.
  std::map<std::string, std::string> warm(const std::vector<Request>& requests);

  /// The user's own files that it had loaded by then.
  [[nodiscard]] const std::vector<std::string>& sources() const { return sources_; }

  /// All that it has used since it was first started.
  [[nodiscard]] const std::vector<Access>& accesses() const { return accesses_; }
  [[nodiscard]] std::chrono::system_clock::time_point started() const { return started_; }
  /// What `warm` gave last.
  [[nodiscard]] const std::map<std::string, std::string>& versions() const { return versions_; }

  /// If the parent has died, it is started and warmed again first. Throws ParentLost if that fails.
  pid_t fork_worker(const Channel& channel, const Fd& output);

  struct Exit {
    std::string words;    ///< "signal 9 (Killed)"
    bool killed = false;  ///< From outside, or with its parent.
  };
  /// Ends the worker with all that it started. Gives how it ended.
  Exit reap(pid_t worker);
  /// The same, without waiting for its memory to be freed.
  void dismiss(pid_t worker);

 private:
  void start();
  void stop();
  /// Nothing if the parent has died.
  std::optional<Reply> try_reply();
  Reply reply();
  std::optional<Reply> end_worker(Command::Verb verb, pid_t worker);

  std::string program_;
  std::optional<Launch> launch_;
  pid_t pid_ = -1;
  Channel channel_;
  Capture output_;
  std::vector<Request> warmed_for_;
  std::set<pid_t> workers_;  ///< Those of the process that is running now.
  std::vector<std::string> sources_;
  std::vector<Access> accesses_;
  std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
  std::map<std::string, std::string> versions_;
};

}  // namespace gradparity
