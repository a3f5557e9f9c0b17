#pragma once

#include <functional>

#include "port/locate.h"
#include "port/pairing.h"

namespace gradparity::port {

/// Evaluates one side from a fresh start.
using Side = std::function<Evaluation(const Given&)>;

/// A side with all that it is given.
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

  /// In the sides' own types. If one failed, nothing else here is filled in.
  Evaluation port, reference;
  /// Keyed by the port's names: the outputs as Role::loss, and then the gradients.
  std::vector<TensorVerdict> readings;
  std::vector<std::string> notes;

  /// The edges of the forward, or of the backward.
  [[nodiscard]] std::vector<Edge> edges(bool backward, const Renames& rename,
                                        const std::vector<std::string>& blocks) const;

 private:
  /// Every tensor that is compared, as `seen` has it.
  [[nodiscard]] std::vector<const Snapshot*> compared(const Evaluation& seen,
                                                      std::string Pair::*side) const;
  void read();
  void widen(Prepared& side, const char* name, Evaluation& wide);
  void jitter(Prepared& reference_side);
  [[nodiscard]] bool any(DifferenceClass least) const;

  std::vector<Pair> outputs_, gradients_;
  Evaluation wide_port_, wide_reference_;               ///< Empty if it did not run.
  std::vector<double> jitter_;                          ///< As `readings`.
  std::vector<double> value_jitter_, gradient_jitter_;  ///< As the reference's boundaries.
};

}  // namespace gradparity::port
