#include "command/runner.h"

#include <fmt/core.h>

namespace gradparity {
namespace {

/// The trial less what has no effect on a command, so that a survey serves as a side of the case.
Trial as_a_command_runs_it(Trial trial) {
  Layout layout{.needs_enabling = false};
  if (trial.disables() || trial.bypasses_all()) layout.disabling = trial.layout.disabling;
  if (trial.has(Intervention::wrap_blocks)) layout.blocks = trial.layout.blocks;
  trial.layout = layout;
  trial.survey = trial.describes = false;
  trial.batch_cycle = 0;
  // Only the step before tells a rank which call of an optimizer is the last of a step.
  trial.steps = std::max(trial.steps, thresholds::kFewestSteps);
  return trial;
}

std::string describe_trial(const Trial& trial) {
  const Trial plain{.mode = trial.mode,
                    .checkpointing = trial.checkpointing,
                    .steps = trial.steps,
                    .warn_only = trial.warn_only,
                    .layout = trial.layout};
  const char* side = trial.checkpointing ? "as it is" : "without checkpointing";
  if (trial == plain) return side;
  if (trial.tracing != Tracing::off || !trial.watched.empty()) return "with a trace";
  const bool for_rounding =
      trial.float64 || trial.jitter > 0 || trial.weight_jitter > 0 || trial.repeat > 0;
  return for_rounding ? "to tell rounding from a fault" : "to find the cause";
}

}  // namespace

CommandRun CommandRunner::run_once(const MachineRequest& request) {
  show_(fmt::format("run {}: {}", ++started_,
                    request.trial ? describe_trial(*request.trial) : "for the other machines"));
  CommandRun made = session_.run(request);
  other_machines_ |= made.other_machines;
  return made;
}

Run CommandRunner::run(const Trial& given) {
  const Trial trial = as_a_command_runs_it(given);
  while (!runs_.contains(trial)) {
    CommandRun made = run_once({trial});
    runs_[first_trial(made.requests).value_or(trial)] = std::move(made.run);
  }
  Run run = runs_.at(trial);
  // A kill from outside may not happen again.
  if (run.failure && run.failure->kind == FailureKind::killed) runs_.erase(trial);
  run.main_rank = std::min(main_rank, static_cast<int>(run.ranks.size()) - 1);
  return run;
}

std::vector<CaseResult> CommandRunner::exchange_results(const CaseResult& own) {
  std::vector<CaseResult> results;
  while (other_machines_ && results.empty()) {
    const CommandRun made = run_once({.result = own});
    if (made.requests.empty())
      throw std::runtime_error("the other machines did not answer: " + made.run.failure->message);
    if (first_trial(made.requests)) continue;
    for (const MachineRequest& request : made.requests) results.push_back(request.result.value());
  }
  return results;
}

}  // namespace gradparity
