#pragma once

#include <functional>

#include "port/locate.h"
#include "port/pairing.h"

namespace gradparity::port {

/// Evaluates one side from a fresh start.
using Side = std::function<Evaluation(const Given&)>;

/// A side, with the weights, inputs and output gradients to run it on.
struct Prepared {
  const Side& side;
  Given given;
};

/// Runs both sides, and then whatever experiments their differences call for.
class Evidence {
 public:
  /// `outputs` and `gradients` are the tensors that must agree.
  Evidence(Prepared port, Prepared reference, std::vector<Pair> outputs,
           std::vector<Pair> gradients);

  /// The runs in each side's own dtype. If one failed, nothing else here is filled in.
  Evaluation port, reference;
  /// Keyed by the port's names: the outputs as Role::loss, and then the gradients.
  std::vector<TensorVerdict> verdicts;
  std::vector<std::string> notes;

  /// Each entry to and exit from the port's modules, in the order of the forward or the backward.
  [[nodiscard]] std::vector<Edge> edges(bool backward, const Renames& rename,
                                        const std::vector<std::string>& blocks) const;

 private:
  /// Every tensor that is compared, as `run` has it.
  [[nodiscard]] std::vector<const Snapshot*> compared(const Evaluation& run,
                                                      std::string Pair::*side) const;
  void classify_all();
  void run_in_float64(Prepared& side, const char* name, Evaluation& result);
  void measure_jitter(Prepared& reference_side);
  [[nodiscard]] bool any_at_least(DifferenceClass lowest) const;

  std::vector<Pair> outputs_, gradients_;
  Evaluation port_fp64_, reference_fp64_;               ///< Empty if it did not run.
  std::vector<double> jitter_;                          ///< Indexed like `verdicts`.
  std::vector<double> value_jitter_, gradient_jitter_;  ///< Indexed like reference.boundaries.
};

}  // namespace gradparity::port
