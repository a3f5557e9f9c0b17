#pragma once

#include <optional>

#include "recording/evaluation.h"

// Finds where two programs part, by their values alone. Names, modules and layouts may all differ.

namespace gradparity::port {

/// One side's trace, and the places in it of the outputs that are compared.
struct Traced {
  const std::vector<TracedValue>& values;
  std::vector<int> outputs;
};

struct Mismatch {
  const TracedValue* port = nullptr;       ///< The operator at fault.
  const TracedValue* reference = nullptr;  ///< What the reference does there, if that is known.
  /// Where the two take different steps, the fault may be in any operator up to this one.
  const TracedValue* last_suspect = nullptr;
  bool cuts_graph = false;  ///< Its result has no graph, and the reference's has.
};

/// The first value of the port that the reference does not compute, if the two do not agree again
/// after it or if the reference computes nearly the same. Values within `tolerance` are the same.
std::optional<Mismatch> first_wrong_value(const Traced& port, const Traced& reference,
                                          double tolerance);

/// For forwards that agree: the first operator in the backward that is given the right gradient and
/// passes on a wrong one.
std::optional<Mismatch> first_wrong_gradient(const Traced& port, const Traced& reference,
                                             double tolerance);

}  // namespace gradparity::port
