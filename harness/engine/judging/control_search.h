#pragma once

#include <functional>

#include "judging/trial_cache.h"

namespace gradparity {

struct Control {
  Disabling disabling;
  bool had_regions = false;  ///< Before anything was turned off.
  bool was_enabled = false;  ///< An enable method had been called, or a flag was on.
};

/// Finds by experiment how to turn off the checkpointing that is left in `trial`, a control.
Control find_control(TrialCache& trials, const Trial& trial);

/// Why the control still checkpoints and what the user can do, or nothing if it does not.
std::optional<std::string> checkpointing_in_control(const Run& control, const Disabling& disabling);

/// Whether the control has no region left, and still calls every module.
bool is_same_model_without_checkpoints(const Run& control, const Run& checkpointed);

/// These concern the regions that training passes through, also those that ran as plain calls.
using RegionVisitor = std::function<void(const StepRecord&, const Region&)>;
void each_checkpoint(const Observation& run, const Disabling& disabling,
                     const RegionVisitor& visit);
int64_t count_checkpoints(const Observation& run, const Disabling& disabling);

}  // namespace gradparity
