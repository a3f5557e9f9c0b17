#include "schedule/fork_runner.h"

#include "recording/spill_file.h"

namespace gradparity {

Run ForkRunner::run(const Trial& trial) {
  if (!reusable_) spill_file::open();
  if (parallel_ != trial.mode.parallel) groups_.clear();
  parallel_ = trial.mode.parallel;
  std::unique_ptr<Group>& group = groups_[trial.float64];
  if (!group) {
    const int ranks = parallel_ == Parallel::none ? 1 : options_.ranks;
    group = std::make_unique<Group>(host_, ranks, threads_);
  }
  Run run = group->run(trial, options_.timeout);
  // An exception may leave hooks, modes or half a collective behind.
  if (!reusable_ || run.failure) group.reset();
  spill_file::adopt_tensors(run);
  return run;
}

}  // namespace gradparity
