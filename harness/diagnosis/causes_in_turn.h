#pragma once

#include <vector>

#include "diagnosis/context.h"

namespace gradparity {

/// Finds the causes of a failure one after another, each with the fixes for the earlier ones
/// applied.
std::vector<Diagnosis> find_causes(TrialCache& trials, Trial trial, CaseResult failed);

}  // namespace gradparity
