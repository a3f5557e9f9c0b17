#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/channel.h"
#include "schedule/command_messages.h"

namespace gradparity {

/// The socket on which a command's worker listens, in its scratch folder.
Fd listen_in(const std::string& folder);

/// A connection to that worker from one of the command's Python processes. If the worker is gone,
/// each method that waits for it ends the process.
class CommandLink {
 public:
  CommandLink();

  /// For a fork server: the number of the run to fork for, or 0 if it should end. `status` is how
  /// its last fork ended.
  int next_fork(std::optional<int> status);

  /// For a rank: its machine's request, as bytes to hand to the other machines.
  std::string join(const RankInfo& rank);
  /// Takes every machine's request. Gives nothing if none wants a trial.
  std::optional<Trial> agree(const std::vector<std::string>& requests);
  /// Valid after `agree`.
  Recorder& recorder() { return *recorder_; }
  void report_progress();
  /// Sends what was recorded, and waits to be ended.
  [[noreturn]] void finish(std::optional<Failure> failure);

  /// In a fork, so that the worker still sees this process's end.
  void close() { channel_ = Channel(); }

 private:
  std::string receive();

  Channel channel_;
  Progress progress_;
  std::optional<Recorder> recorder_;
};

}  // namespace gradparity
