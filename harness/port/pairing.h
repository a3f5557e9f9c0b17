#pragma once

#include <set>
#include <string>
#include <vector>

#include "port/readings.h"
#include "port/renames.h"
#include "port/tensors.h"
#include "recording/evaluation.h"
#include "reports/result.h"

// Pairs the port's weights with the reference's. Both sides are given by their surveys.

namespace gradparity::port {

struct WeightPairing {
  /// Parameters and buffers that the port gets from the reference, or from the converted state
  /// dict.
  std::vector<Pair> copied;
  std::set<std::string> compared;           ///< The port's parameters whose gradients should agree.
  std::vector<std::string> port_only;       ///< Parameters.
  std::vector<std::string> reference_only;  ///< Parameters.
  std::vector<Finding> tie_errors;
  std::vector<std::string> obstacles;  ///< Why the port cannot be given the reference's weights.
  std::vector<std::string> notes;
};

/// By name, where a tied weight matches under any of its names, and then by order and shape.
WeightPairing pair_weights(const Evaluation& port, const Evaluation& reference,
                           const Renames& rename, Reading& reading);

/// For the state dict that the user's function has made of the reference's.
WeightPairing pair_converted(const Evaluation& port, const Evaluation& reference,
                             const Evaluation& converted);

}  // namespace gradparity::port
