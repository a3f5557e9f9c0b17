#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "recording/host.h"
#include "schedule/process.h"

namespace gradparity {

/// The processes that run a trial, one for each rank, forked from this one.
class Group {
 public:
  /// With `joined`, its one process is that rank of a larger group.
  Group(Host& host, const Rank& all, const std::optional<Rank>& joined = {});
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  /// `timeout` is for each step.
  /// Returns as soon as one rank fails, since the others may then block or pair up wrongly. A
  /// group that has failed must not run again. Nor must one that `called_off` has stopped.
  Run run(const Trial& trial, double timeout, const std::function<bool()>& called_off = {});

  [[nodiscard]] const Progress& progress(int rank) const { return progress_[rank]; }

 private:
  struct Member {
    pid_t pid = -1;
    Channel channel;
    Capture output;
    bool answered = false;
  };

  [[nodiscard]] Failure lost(int rank, FailureKind kind, std::string message) const;
  void on_message(int rank, Run& run);
  Failure hang(double timeout);

  Fd store_;
  std::shared_ptr<Progress[]> progress_;
  std::vector<Member> members_;
  bool uses_gpu_;
};

}  // namespace gradparity
