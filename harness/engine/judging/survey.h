#pragma once

#include <string>
#include <vector>

#include "cases/planning.h"
#include "judging/control_search.h"

namespace gradparity {

/// What is learnt of a subject before its cases run.
struct Survey {
  Run plain;  ///< With as much of its checkpointing off as could be turned off.
  Layout layout;
  Configuration configuration;
  int batches = 0;                 ///< How many of the user's own batches the cases run.
  std::vector<std::string> notes;  ///< These qualify every pass.
};

/// Runs the subject as it arrives. If it checkpoints, finds by experiment how a control can turn
/// that off. A subject that arrives with checkpointing off costs one trial.
Survey survey_subject(Runner& runner, const Options& options);

/// How many batches a host takes from a list or a loader, or `indexed` from a function.
int batches_to_draw(const Options& options, bool indexed);

}  // namespace gradparity
