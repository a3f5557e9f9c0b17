#pragma once

#include <vector>

#include "diagnosis/context.h"

namespace gradparity {

/// The remedies that were chosen for the causes of one failure.
struct Verification {
  std::vector<RemedyCode> chosen;  ///< For each cause. Its code is empty if none was seen to help.
  bool passes = false;             ///< With all of them.
};

/// Runs the code of the causes' remedies, and takes the first choice with which the case passes.
Verification verify_remedies(TrialCache& trials, const Trial& trial,
                             const std::vector<Diagnosis>& chain);

/// Whether the case passes with the code of these remedies.
bool passes_with(TrialCache& trials, const Trial& trial, const std::vector<RemedyCode>& remedies);

}  // namespace gradparity
