#pragma once

#include <memory>
#include <optional>

#include "judging/trial_cache.h"
#include "schedule/group.h"

// Under torchrun every rank runs the same engine. Each runs its own part of a trial and then gets
// every other part, so all take the same decisions and none has to lead.

namespace gradparity {

/// This process's place, if torchrun started it. Throws UsageError if the variables make no sense.
std::optional<Rank> torchrun_rank();

class JoinedRunner : public Runner {
 public:
  /// `reusable` is what `Host::open` gave.
  JoinedRunner(Host& host, Rank rank, double timeout, bool reusable)
      : host_(host),
        rank_(std::move(rank)),
        timeout_(timeout),
        reusable_(reusable),
        store_(host.join()) {}

  /// Waits until every rank has built the subject. Gives the first failure on any of them.
  std::optional<Failure> meet(const std::string& subject, const std::optional<Failure>& own);

  /// Throws if a rank does not answer, or runs something else.
  Run run(const Trial& trial) override;

 private:
  struct Part {
    Observation seen;
    std::string output;
    int64_t events = 0;  ///< How far it had come.
  };

  Part run_own_part(const Trial& trial);
  /// Gives every rank's part. `task` must be the same on all.
  std::vector<Part> exchange(const std::string& task, const Part& own, int steps = 1);

  Host& host_;
  Rank rank_;
  double timeout_;
  bool reusable_;
  std::unique_ptr<Store> store_;
  int round_ = 0;
  std::unique_ptr<Group> group_;
  std::pair<Parallel, bool> group_serves_;
};

}  // namespace gradparity
