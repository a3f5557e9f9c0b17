#pragma once

#include <string>
#include <vector>

#include "cases/request.h"
#include "diagnosis/verification.h"

namespace gradparity {

/// A Python program that shows this failure in plain PyTorch, and applies the remedies with --fix.
/// Empty where there can be none: for a command, a model in C++ or in the caller's memory, XLA and
/// BMTrain.
std::string write_script(TrialCache& trials, const Trial& trial,
                         const std::vector<Diagnosis>& chain, const Verification& remedies,
                         const std::string& subject, const Options& options);

}  // namespace gradparity
