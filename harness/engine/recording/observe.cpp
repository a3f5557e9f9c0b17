#include "recording/observe.h"

namespace gradparity {
namespace {

/// Every forward of every step on every rank gets a batch of its own, unless the ranks share one.
std::vector<Pass> passes(const Trial& trial, const Rank& rank, int step, double scale) {
  const StepTraits& shape = traits(trial.mode.step);
  std::vector<Pass> all(shape.backwards, {.loss_scale = scale / shape.forwards(), .last = false});
  for (int forward = 0; forward < shape.forwards(); ++forward) {
    const int number = step * shape.forwards() + forward;
    const int index = trial.shares_batches() ? number : number * rank.count + rank.index;
    all[forward / shape.forwards_per_backward].batches.push_back(
        trial.batch_cycle > 0 ? index % trial.batch_cycle : index);
  }
  all.back().last = true;
  return all;
}

}  // namespace

Observation observe(Host& host, const Trial& trial, const Rank& rank, Progress& progress) {
  Recorder recorder(progress, trial.tracing);
  const double scale = trial.loss_scale * trial.jitter_factor();
  try {
    host.begin(trial, rank, recorder);
    for (int step = 0; step < trial.steps && !trial.describes; ++step) {
      recorder.begin_step();
      for (const Pass& pass : passes(trial, rank, step, scale)) {
        recorder.begin_pass();
        host.train(pass);
        recorder.end_pass();
      }
      host.collect(trial.jitter_factor());
      recorder.end_step();
      if (step + 1 == trial.steps) break;
      const uint64_t seed = uint64_t{1U + step} << 32;
      host.update(trial.move_weights ? std::optional(seed) : std::nullopt);
    }
    host.end();
  } catch (HostError& error) {
    error.failure.rank = rank.index;
    return recorder.finish(error.failure);
  }
  return recorder.finish({});
}

}  // namespace gradparity
