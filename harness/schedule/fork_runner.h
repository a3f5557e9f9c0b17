#pragma once

#include <map>
#include <memory>

#include "judging/trial_cache.h"
#include "schedule/group.h"
#include "schedule/tuned_parent.h"

namespace gradparity {

/// Runs each trial in forks of this process, whose host has opened the subject.
class ForkRunner : public Runner {
 public:
  /// `reusable` is what `Host::open` gave.
  ForkRunner(Host& host, Options options, int threads, bool reusable)
      : host_(host), options_(std::move(options)), threads_(threads), reusable_(reusable) {}

  Run run(const Trial& trial) override;

 private:
  [[nodiscard]] int ranks_of(const Trial& trial) const;
  std::optional<Run> run_with_shared_adapters(const Trial& trial);

  Host& host_;
  Options options_;
  int threads_;
  bool reusable_;
  std::optional<bool> can_build_again_;  ///< In one process. Empty until it has been tried.
  bool subject_needs_ranks_ = false;
  Parallel parallel_ = Parallel::none;
  /// Float64 trials have their own processes, since libraries cache tables in the current dtype.
  std::map<bool, std::unique_ptr<Group>> groups_;
  /// By the tuning and the modules that it adapts.
  std::map<std::pair<Tuning, std::vector<std::string>>, TunedParent> tuned_;
};

}  // namespace gradparity
