#include "schedule/fork_runner.h"

#include <algorithm>

#include "recording/spill_file.h"

namespace gradparity {

int ForkRunner::ranks_of(const Trial& trial) const {
  return trial.mode.parallel == Parallel::none && !subject_needs_ranks_ ? 1 : options_.ranks;
}

std::optional<Run> ForkRunner::run_with_shared_adapters(const Trial& trial) {
  const Tuning tuning = trial.mode.tuning;
  // QLoRA's model differs with the checkpointing and the precision, and freezing takes no time.
  if (reusable_ || (tuning != Tuning::lora && tuning != Tuning::lora_opendelta)) return {};
  const auto [entry, is_new] =
      tuned_.try_emplace({tuning, trial.layout.adapted}, host_, trial, options_.timeout);
  return entry->second.run({trial, ranks_of(trial), threads_});
}

Run ForkRunner::run(const Trial& trial) {
  if (!reusable_) spill_file::open();
  if (auto shared = run_with_shared_adapters(trial)) return std::move(*shared);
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
    Run fresh = this->run(trial);
    if (!fresh.failure) can_build_again_ = false;
    return fresh;
  }
  // Idle processes hold some of a GPU's memory, or the one context that it allows.
  if (run.failure && run.failure->kind == FailureKind::out_of_resources &&
      groups_[!trial.float64]) {
    groups_.clear();
    return this->run(trial);
  }
  if (run.failure && run.failure->kind == FailureKind::needs_ranks && !subject_needs_ranks_) {
    subject_needs_ranks_ = true;
    return this->run(trial);
  }
  return run;
}

}  // namespace gradparity
