#pragma once

#include <string>
#include <vector>

#include "port/renames.h"
#include "recording/evaluation.h"
#include "reports/result.h"

// Pairs the port's weights, inputs and outputs with the reference's.

namespace gradparity::port {

/// One tensor, by its name on each side.
struct Pair {
  std::string port;
  std::string reference;
};

struct WeightPairing {
  std::vector<Pair> copied;    ///< Parameters and buffers that the port gets from the reference.
  std::vector<Pair> compared;  ///< Those of the parameters whose gradients should agree.
  std::vector<std::string> port_only;       ///< Parameters.
  std::vector<std::string> reference_only;  ///< Parameters.
  std::vector<Finding> shape_errors;
  std::vector<Finding> tie_errors;
  std::vector<std::string> notes;
};

/// Pairs weights by name. A tied weight matches under any of its names. Both arguments are surveys.
WeightPairing pair_weights(const Evaluation& port, const Evaluation& reference,
                           const Renames& rename);

/// Each of the reference's inputs, by name: one that the port's own batch lacks keeps its name. If
/// no name is shared, each goes to the port's next input of its kind and rank, or UsageError says
/// that there is none.
std::vector<Pair> pair_inputs(const Evaluation& port, const Evaluation& reference,
                              const Renames& rename);

/// The outputs that both sides have: by name, or else in order among those of one size.
std::vector<Pair> pair_outputs(const Evaluation& port, const Evaluation& reference,
                               const Renames& rename);

/// Null if there is none.
const Snapshot* named(const std::vector<Snapshot>& tensors, const std::string& name);

int64_t elements(const Snapshot& tensor);

/// "NAME: the port has [64, 32], the reference [32, 64]"
std::string describe_shape(const Snapshot& port, const Snapshot& reference);

}  // namespace gradparity::port
