#include "schedule/fork_runner.h"

#include "recording/spill_file.h"

namespace gradparity {

Run ForkRunner::run(const Trial& trial) {
  if (!reusable_) spill_file::open();
  if (parallel_ != trial.mode.parallel) groups_.clear();
  parallel_ = trial.mode.parallel;
  std::unique_ptr<Group>& group = groups_[trial.float64];
  if (!group) {
    const int ranks = parallel_ == Parallel::none && !subject_needs_ranks_ ? 1 : options_.ranks;
    group = std::make_unique<Group>(
        host_, Rank{.count = ranks, .threads = threads_, .builds_subject = subject_needs_ranks_});
  }
  Run run = group->run(trial, options_.timeout);
  // An exception may leave hooks, modes or half a collective behind.
  if (!reusable_ || run.failure) group.reset();
  if (run.failure && run.failure->kind == FailureKind::needs_ranks && !subject_needs_ranks_) {
    subject_needs_ranks_ = true;
    return this->run(trial);
  }
  spill_file::adopt_tensors(run);
  return run;
}

}  // namespace gradparity
