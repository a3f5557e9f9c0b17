#include "judging/determinism.h"

namespace gradparity {
namespace {

/// torch raises a plain RuntimeError, so only its text tells.
bool refuses_an_operator(const Run& run) {
  return run.failure && run.failure->kind == FailureKind::raised &&
         run.failure->message.find("use_deterministic_algorithms") != std::string::npos;
}

}  // namespace

Run DeterministicRunner::run(const Trial& trial) {
  if (!warn_only_) {
    Run strict = runner_.run(trial);
    if (!refuses_an_operator(strict)) return strict;
    warn_only_ = true;
  }
  Trial lenient = trial;
  lenient.warn_only = true;
  Run run = runner_.run(lenient);
  for (Observation& rank : run.ranks) {
    rank.notes.emplace_back(
        "an operator has no deterministic form on this device, so any two runs differ by rounding");
  }
  return run;
}

}  // namespace gradparity
