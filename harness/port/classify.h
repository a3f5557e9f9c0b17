#pragma once

#include <vector>

#include "judging/deltas.h"

namespace gradparity::port {

/// How a tensor's difference between port and reference is classed, from best to worst.
enum class DifferenceClass {
  equal,
  vanishes,   ///< It differs, and no longer does in float64.
  rounding,   ///< What is left is no larger than the reference's own rounding.
  undecided,  ///< Too close to the rounding noise to decide.
  fault
};

/// One tensor in each evaluation. The fp64 ones are null if that side has not run in float64.
struct Samples {
  const Snapshot* reference = nullptr;
  const Snapshot* port = nullptr;
  const Snapshot* reference_fp64 = nullptr;
  const Snapshot* port_fp64 = nullptr;
  /// The largest error norm seen when the reference's weights were perturbed by one rounding.
  double jitter = 0;
};

struct TensorVerdict {
  DifferenceClass difference_class = DifferenceClass::equal;
  Delta delta;             ///< The comparison that decided.
  const char* proof = "";  ///< For a fault in the values, how it was told from rounding.
};

/// Compares tensors of any floating dtypes and shapes that have as many elements. Null stands for
/// a tensor that is not present.
Delta difference(const Key& key, const Snapshot* reference, const Snapshot* other);

/// `scale` is the norm of the largest gradient, or zero to use this tensor's own norm.
/// docs/ports.md gives the experiments and the reason for each.
TensorVerdict classify_difference(const Key& key, const Samples& samples, double scale = 0);

}  // namespace gradparity::port
