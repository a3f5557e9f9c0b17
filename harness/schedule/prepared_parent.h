#pragma once

#include <optional>

#include "recording/host.h"
#include "schedule/messages.h"
#include "schedule/process.h"

namespace gradparity {

/// A fork of a worker that has done the work with which its trials would each begin: adding
/// adapters, and importing modules. The trials are forked from it, so the worker stays as it was.
class PreparedParent {
 public:
  /// With `adds_adapters`, every order must have the tuning and the adapted modules of the first.
  PreparedParent(Host& host, bool adds_adapters);
  PreparedParent(const PreparedParent&) = delete;
  PreparedParent& operator=(const PreparedParent&) = delete;
  ~PreparedParent();

  /// Nothing if the work cannot be shared, or fails. It must then get no further order.
  std::optional<Run> run(const PreparedOrder& order);

 private:
  std::optional<std::string> receive(Clock::time_point deadline);

  pid_t pid_ = -1;
  Channel channel_;
  Capture capture_;
  std::string output_;  ///< What the shared work has printed, which each trial would have.
};

}  // namespace gradparity
