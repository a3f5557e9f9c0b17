#pragma once

#include <functional>

#include "judging/trial_cache.h"
#include "port/pairing.h"

namespace gradparity::port {

/// Evaluates one side from a fresh start, or runs the function that converts a state dict.
using Side = std::function<Evaluation(const Given&)>;

/// Begins the name of a gradient that only the reference has.
inline const std::string kReferenceOnly = "the reference's ";

/// All that is needed to run the two sides on the same weights and batches.
struct Sides {
  Side port;
  Side reference;
  Side convert;  ///< Empty without --convert.
  Evaluation port_survey;
  Evaluation reference_survey;
  WeightPairing weights;
  std::vector<Pair> inputs;
  std::vector<Pair> outputs;
  std::vector<GivenStep> port_steps;
  std::vector<GivenStep> reference_steps;

  /// What `convert` is given.
  [[nodiscard]] Given conversion(bool float64) const;
};

/// Runs a trial on the port or on the reference, and gives their tensors the same names and shapes.
/// The names are the port's; with --convert, the gradients have the reference's.
class PortRunner : public Runner {
 public:
  explicit PortRunner(const Sides& sides) : sides_(sides) {}

  Run run(const Trial& trial) override;

  /// What a side gives for the trial, under its own names. `seed` changes its random numbers.
  Evaluation evaluate(const Trial& trial, int seed = 0);

 private:
  /// The reference's weights, as the port keeps them.
  const Evaluation& port_weights(bool float64);
  void rename_gradients(bool of_port, std::vector<Snapshot>& tensors) const;
  void convert_gradients(bool float64, Evaluation& seen) const;

  const Sides& sides_;
  std::map<bool, Evaluation> port_weights_;
};

}  // namespace gradparity::port
