#pragma once

#include <optional>

#include "judging/comparison.h"
#include "judging/trace.h"

namespace gradparity {

/// A recomputation that differs from its own forward.
struct ChangedRecomputation {
  std::string description;
  /// A result that requires a gradient differs, so the backward works on other values. Otherwise
  /// the change may be in state alone, such as a batch norm's counter.
  bool in_graph = false;
  bool in_place = false;  ///< The first operator that differs updates a tensor in place.
};

/// Direct evidence of a fault, which needs no control and holds in any precision. Nothing if the
/// subject does not repeat itself, or if only the choice of a kernel may have differed: with no
/// graph to record, or with other strides, torch may sum in another order. Nothing either if a
/// hand-written backward has rebuilt the values that differ.
std::optional<ChangedRecomputation> find_changed_recomputation(TrialCache& trials,
                                                               const Comparison& comparison);

}  // namespace gradparity
