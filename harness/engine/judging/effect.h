#pragma once

#include <string>
#include <vector>

#include "judging/trial_cache.h"
#include "reports/result.h"

namespace gradparity {

/// Whether checkpointing really ran, in the flavour that was asked for, and freed memory.
struct Effect {
  std::vector<Finding> findings;  ///< Of the kinds `ineffective` and `mode_ignored`.
  std::string unsupported;        ///< Set if the subject offers only another flavour.
  std::string doubt;              ///< Set if the effect could not be measured.
  std::vector<std::string> notes;
};

Effect judge_effect(TrialCache& trials, const Trial& trial);

/// The checkpoints that the step's forward made, less custom ones that the control runs too.
std::vector<int> switched_regions(const StepRecord& step, const Observation& control);

}  // namespace gradparity
