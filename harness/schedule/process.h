#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "schedule/channel.h"

namespace gradparity {

using Clock = std::chrono::steady_clock;

Clock::time_point after(double seconds);

/// Waits until one of `fds` can be read, or until `deadline`.
void wait_readable(const std::vector<int>& fds, Clock::time_point deadline);

/// In a new child: sends its standard output and error to `fd`, empties its standard input, and
/// has it get `signal` when `parent` is gone.
void settle_child(int fd, pid_t parent, int signal);

/// Reaping a process takes as long as a step, so this does not wait. A later call reaps it.
void collect_later(pid_t pid);

/// "exit status 3" or "signal 11 (Segmentation fault)", from what waitpid gave.
std::string describe_exit(int status);

/// Whether it was ended by a signal from another process, such as the OOM killer.
bool killed_from_outside(int status);

/// The cores whose time a container may use, rounded up; INT_MAX if it has no such limit.
int cores_in_quota(const std::filesystem::path& cgroup);

/// The cores that this process may use.
int usable_cores();

/// A pipe for a child's output. It keeps the start and the end of what comes, however much.
class Capture {
 public:
  Capture();

  /// The end for the child. The parent drops it after the fork.
  Fd take_writer() { return std::move(writer_); }
  [[nodiscard]] int fd() const { return reader_.get(); }

  /// Reads what is there, without waiting.
  void drain();
  /// What came since the last call.
  std::string take();

 private:
  Fd reader_;
  Fd writer_;
  std::string text_;
  size_t dropped_ = 0;
};

}  // namespace gradparity
