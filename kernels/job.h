#pragma once

#include "kernels/accumulator.h"
#include "kernels/compare.h"
#include "kernels/element.h"
#include "kernels/layout.h"

namespace gradparity::kernels {

/// A pair that can be compared. A unit of its layouts is one real number.
struct Job {
  Layout reference;
  Layout other;
  Element element;
  int parts;  ///< Units in an element: 2 if it is complex.

  Job() = default;
  /// Throws std::invalid_argument if the two differ in shape or dtype, or the dtype is not known.
  explicit Job(const TensorPair& pair);

  constexpr int64_t bytes() const { return other.units * other.unit_size; }

  /// The result, once all the elements have been accumulated.
  Difference finish(const DiffAccumulator& accumulator) const;
};

}  // namespace gradparity::kernels
