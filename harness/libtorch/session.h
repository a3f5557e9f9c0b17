#pragma once

#include <optional>

#include "ddp.h"
#include "probe.h"
#include "recording/host.h"
#include "training_state.h"

namespace gradparity::native {

/// One trial on one rank: applies the mode to a fresh subject, runs its passes and hands over the
/// results. `exchange` is null without a parallel mode.
class Session {
 public:
  Session(Subject subject, const Trial& trial, const Options& options, const Rank& rank,
          Exchange* exchange, Recorder& recorder);

  /// `batches` is how many of the subject's to run, or 0 if they are of gradparity's making.
  void record_facts(int batches, const std::string& config);
  void train(const Pass& pass);
  void collect(double divisor);
  void update(std::optional<uint64_t> seed);

 private:
  void start_training();
  void switch_on();
  at::Tensor forward(const Batch& batch);

  Subject subject_;
  const Trial trial_;
  uint64_t seed_;
  at::Device device_;
  Recorder& recorder_;
  Tuner tuner_;
  Tree tree_;
  Probe probe_;
  std::optional<Ddp> ddp_;
  std::optional<TrainingState> state_;
  std::function<void()> reset_state_;
  std::vector<std::pair<std::string, at::Tensor>> inputs_;  ///< Those that require a gradient.
  int forwards_ = 0;
};

}  // namespace gradparity::native
