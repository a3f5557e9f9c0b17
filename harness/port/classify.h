#pragma once

#include <vector>

#include "judging/deltas.h"

namespace gradparity::port {

/// What the experiments make of one tensor, from the best to the worst.
enum class DifferenceClass {
  equal,
  vanishes,  ///< It differs, and no longer does in float64.
  rounding,  ///< What is left is no larger than the reference's own rounding.
  doubtful,
  fault
};

/// One tensor in each evaluation. The wide ones are in float64, and null where a side cannot run
/// so.
struct Samples {
  const Snapshot* reference = nullptr;
  const Snapshot* port = nullptr;
  const Snapshot* wide_reference = nullptr;
  const Snapshot* wide_port = nullptr;
  /// The most that it has moved when the reference's weights were rounded another way.
  double jitter = 0;
};

struct TensorVerdict {
  DifferenceClass difference_class = DifferenceClass::equal;
  Delta delta;             ///< The comparison that decided.
  const char* proof = "";  ///< For a fault in the values, how it was told from rounding.
};

/// Compares tensors of any floating types and shapes that have as many elements. Null stands for
/// a tensor that is not present.
Delta difference(const Key& key, const Snapshot* reference, const Snapshot* other);

/// `scale` is the norm of the largest tensor of this one's kind, or zero to go by its own.
/// docs/ports.md gives the experiments and the reason for each.
TensorVerdict classify_difference(const Key& key, const Samples& samples, double scale = 0);

}  // namespace gradparity::port
