#pragma once

#include "diagnosis/context.h"

namespace gradparity {

/// Where the failing run first parts from its control or from its own forward. With `names_state`,
/// it also lists the state that changed between the passes, which takes another trial.
Fact find_fact(DiagnosisContext& context, bool names_state);

/// The first operator of the last step that gets a tensor with no graph where the control's has
/// one.
std::optional<Fact> find_graph_cut(const Observation& control, const Observation& run);

}  // namespace gradparity
