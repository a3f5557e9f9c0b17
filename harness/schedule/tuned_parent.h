#pragma once

#include <optional>

#include "recording/host.h"
#include "schedule/messages.h"
#include "schedule/process.h"

namespace gradparity {

/// A fork of a worker that has added adapters to its subject. The trials with those adapters are
/// forked from it, and the worker's subject stays as it was.
class TunedParent {
 public:
  /// Every order must have the tuning and the adapted modules of `trial`. `timeout` is for adding
  /// the adapters, and for each step.
  TunedParent(Host& host, const Trial& trial, double timeout);
  TunedParent(const TunedParent&) = delete;
  TunedParent& operator=(const TunedParent&) = delete;
  ~TunedParent();

  /// Nothing if the adapters could not be shared, or this process has ended since.
  std::optional<Run> run(const TrialOrder& order);

 private:
  void stop();
  std::optional<std::string> receive(Clock::time_point deadline);

  pid_t pid_ = -1;
  Channel channel_;
  Capture capture_;
  std::string output_;  ///< What adding the adapters has printed, which each trial would have.
};

}  // namespace gradparity
