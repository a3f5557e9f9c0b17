#include "schedule/fork_runner.h"

#include <algorithm>

#include "recording/spill_file.h"

namespace gradparity {

int ForkRunner::ranks_of(const Trial& trial) const {
  return trial.mode.parallel == Parallel::none && !subject_needs_ranks_ ? 1 : options_.ranks;
}

Run ForkRunner::run(const Trial& trial) {
  if (reusable_) return run_in_group(trial);
  spill_file::open();
  std::optional<Run> run = shared_.run(trial, ranks_of(trial));
  if (!run) run = run_in_group(trial);
  shared_.learn_imports(trial, *run);
  return std::move(*run);
}

Run ForkRunner::run_in_group(const Trial& trial) {
  if (parallel_ != trial.mode.parallel) groups_.clear();
  parallel_ = trial.mode.parallel;
  std::unique_ptr<Group>& group = groups_[trial.float64];
  const bool builds_again = group && !reusable_;
  if (!group) {
    group = std::make_unique<Group>(host_, Rank{.count = ranks_of(trial),
                                                .threads = threads_,
                                                .builds_subject = subject_needs_ranks_,
                                                .uses_gpu = options_.device == Device::cuda});
  }
  Run run = group->run(trial, options_.timeout);
  spill_file::adopt_tensors(run);
  // What the host cannot see of its libraries' state would show in a second run of the same trial.
  if (!reusable_ && !can_build_again_.has_value() &&
      std::ranges::all_of(run.ranks, &Observation::can_run_again)) {
    Run second = group->run(trial, options_.timeout);
    spill_file::adopt_tensors(second);
    can_build_again_ =
        same_results(run, second) && std::ranges::all_of(second.ranks, &Observation::can_run_again);
  }
  const bool is_unloaded = can_build_again_.value_or(false) &&
                           std::ranges::all_of(run.ranks, &Observation::can_run_again);
  // An exception may leave hooks, modes or half a collective behind.
  if (run.failure || !(reusable_ || is_unloaded)) group.reset();
  // Code that registers something with a library may refuse to run twice in one process.
  if (builds_again && run.failure && run.failure->step < 0 &&
      is_subjects_fault(run.failure->kind)) {
    Run fresh = run_in_group(trial);
    if (!fresh.failure) can_build_again_ = false;
    return fresh;
  }
  // Idle processes hold some of a GPU's memory, or the one context that it allows.
  if (run.failure && run.failure->kind == FailureKind::out_of_resources &&
      groups_[!trial.float64]) {
    groups_.clear();
    return run_in_group(trial);
  }
  if (run.failure && run.failure->kind == FailureKind::needs_ranks && !subject_needs_ranks_) {
    subject_needs_ranks_ = true;
    return run_in_group(trial);
  }
  return run;
}

}  // namespace gradparity
