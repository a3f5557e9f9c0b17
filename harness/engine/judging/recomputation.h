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

/// Direct evidence of a fault, which needs no control and holds in any precision. Returns nothing
/// if the subject is nondeterministic, if only the kernel may have differed (under no_grad or with
/// other strides, torch may sum in another order), or if a hand-written backward reconstructs the
/// values that differ.
std::optional<ChangedRecomputation> find_changed_recomputation(TrialCache& trials,
                                                               const Comparison& comparison);

}  // namespace gradparity
