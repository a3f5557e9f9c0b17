#pragma once

#include "diagnosis/context.h"

namespace gradparity {

/// A fact whose text ends with its line.
Fact fact_at(FactKind kind, std::string text, const std::string& op, const std::string& module,
             const Site& site);
Fact fact_at(FactKind kind, std::string text, const Observation& run, const Op& op);

/// Where the failing run first parts from its control or from its own forward. With `names_state`,
/// it also lists the state that changed between the passes, which takes another trial.
Fact find_fact(DiagnosisContext& context, bool names_state);

/// The first operator of the last step that gets a tensor with no graph where the control's has
/// one.
std::optional<Fact> find_graph_cut(const Observation& control, const Observation& run);

}  // namespace gradparity
