#include "command/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "diagnosis/diagnose.h"
#include "judging/checker.h"
#include "judging/control_search.h"
#include "judging/determinism.h"
#include "judging/structure.h"
#include "judging/verdict.h"
#include "reports/text.h"

namespace gradparity {
namespace {

constexpr Mode kAsConfigured{Checkpoint::as_configured};
constexpr const char* kUnrepeatable =
    "the command is not repeatable: two runs without checkpointing give different losses; seed "
    "whatever draws from the clock, from os.urandom or from a generator of its own";

/// The line of a command's output that most likely says why it failed: the last that names an
/// exception, or else the last of all. A launcher's own exception only says that a rank failed.
std::string last_error_line(const std::string& output) {
  std::istringstream lines(output);
  std::string last = "it printed nothing";
  std::string error;
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(" \r") != std::string::npos) last = line;
    const bool of_launcher = line.find("ChildFailedError") != std::string::npos ||
                             line.find("CalledProcessError") != std::string::npos;
    if (line.find("Error: ") != std::string::npos && !line.starts_with(' ') && !of_launcher)
      error = line;
  }
  return one_line(error.empty() ? last : error, 400);
}

CaseResult not_judged(Status status, std::string reason, const Run& run) {
  return {.status = status,
          .reason = std::move(reason),
          .output = run.output + (run.failure ? run.failure->traceback : "")};
}

bool has_region(const StepRecord& step) {
  return std::ranges::any_of(step.graphs, &GraphRun::recomputes) ||
         std::ranges::any_of(step.regions, [](const Region& region) {
           return region.is_checkpoint() && region.grad_enabled;
         });
}

bool checkpoints(const Observation& rank) {
  return rank.facts.switch_is_on || count_checkpoints(rank, {}) > 0 ||
         std::ranges::any_of(rank.steps, has_region);
}

/// The result if the command, as it is, gives nothing to compare.
std::optional<CaseResult> nothing_to_compare(const Run& run, bool other_machines) {
  const bool began = run.failure ? run.failure->step >= 0 : true;
  if (run.failure && run.failure->kind == FailureKind::unsupported)
    return not_judged(Status::inconclusive, run.failure->message, run);
  if (!began && run.failure->kind == FailureKind::hung) {
    return not_judged(Status::error,
                      "the command did not begin to train: " + run.failure->message +
                          "; --timeout gives it longer",
                      run);
  }
  if (!began && run.failure->kind != FailureKind::died)
    return not_judged(Status::error, "the command " + describe_failure(run), run);
  if (!began)
    return not_judged(Status::error, run.failure->message + ": " + last_error_line(run.output),
                      run);
  if (other_machines || std::ranges::any_of(run.ranks, checkpoints)) return {};
  if (run.failure) return not_judged(Status::error, "the command " + describe_failure(run), run);
  return not_judged(
      Status::inconclusive,
      fmt::format("{} does not use activation checkpointing in its first {}; --steps N runs more",
                  run.main().program, counted(run.main().steps.size(), "step")),
      run);
}

/// Most commands need only their library's method, or their one flag, to turn checkpointing off.
/// That is tried first, since each further try is a whole run.
Disabling find_command_control(TrialCache& trials, const Trial& as_it_is,
                               std::vector<std::string>& notes) {
  const Run& candidate = trials.run(as_it_is);
  const std::vector<std::string>& flags = candidate.main().facts.flags;
  Trial control = control_of(as_it_is);
  Disabling& disabling = control.layout.disabling;
  disabling.switch_off = true;
  if (!candidate.main().facts.switch_is_on && !flags.empty()) {
    disabling.cleared_flags = {flags.front()};
    if (is_same_model_without_checkpoints(trials.run(control), candidate)) return disabling;
    disabling.cleared_flags.clear();
  }
  if (trials.run(control).failure && !candidate.failure) {
    // The model may checkpoint because it does not fit otherwise.
    disabling.offload_saved_tensors = true;
    disabling.offload_saved_tensors = !trials.run(control).failure;
  }
  if (disabling.offload_saved_tensors) {
    notes.emplace_back(
        "the baseline without checkpointing runs only with its saved tensors moved to the host or "
        "to disk; its memory counts them");
  }
  return find_control(trials, control).disabling;
}

/// A command that gives other losses each time cannot be compared with itself.
bool has_repeatable_losses(TrialCache& trials, const Trial& control) {
  return std::ranges::none_of(against_repeat(control).compare(trials), [](const Delta& delta) {
    return delta.key.role == Role::loss && delta.relation != Relation::equal;
  });
}

/// Diagnoses a failure, unless the command's own randomness can explain it.
void diagnose_if_repeatable(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const bool in_values = has_kind(result, Kind::wrong_grad) || has_kind(result, Kind::wrong_loss) ||
                         has_kind(result, Kind::state_drift);
  if (!in_values || has_repeatable_losses(trials, control_of(trial)))
    return Diagnoser{}(trials, trial, result);
  result.findings.clear();
  result.status = Status::inconclusive;
  result.reason = kUnrepeatable;
}

/// One rank for each part of the model: the first alone, unless ranks hold different modules, as
/// pipeline stages do. The last comes first, since its faults reach the gradients of the others.
std::vector<int> ranks_to_study(const Run& run) {
  std::vector<int> chosen;
  for (int rank = 0; rank < std::ssize(run.ranks); ++rank) {
    const Observation& seen = run.ranks[rank];
    const auto same_part = [&](int other) {
      return !seen.facts.is_pipeline_stage && run.ranks[other].modules == seen.modules;
    };
    if (checkpoints(seen) && std::ranges::none_of(chosen, same_part))
      chosen.insert(chosen.begin(), rank);
  }
  return chosen.empty() ? std::vector{0} : chosen;
}

bool has_cause(const CaseResult& result) {
  return std::ranges::any_of(
      result.findings, [](const Finding& finding) { return finding.cause != Cause::unknown; });
}

/// The worse result, and of two failures the one with a cause.
const CaseResult& more_telling(const CaseResult& first, const CaseResult& second) {
  return std::pair{second.status, !has_cause(second)} < std::pair{first.status, !has_cause(first)}
             ? second
             : first;
}

/// A script decides itself what its steps cover, so that may be too little for a pass.
void qualify_pass(const Run& run, CaseResult& result) {
  const std::vector<StepRecord>& steps = run.main().steps;
  if (steps.size() < thresholds::kFewestSteps) {
    result.reason =
        "the command ends after one optimizer step, and it takes two to see what a step leaves "
        "behind";
  }
  for (const Observation& rank : run.ranks) {
    if (rank.never_stepped.empty()) continue;
    result.reason = fmt::format(
        "an optimizer took no step in the first {}, so its gradients were not compared, such as "
        "that of {}; --steps N runs more",
        steps.size(), rank.never_stepped.front());
  }
  if (!result.reason.empty()) {
    result.status = Status::inconclusive;
    result.cleared.clear();
  }
  const auto with_regions = std::ranges::count_if(steps, has_region);
  if (with_regions > 0 && with_regions < std::ssize(steps)) {
    result.notes.push_back(
        fmt::format("only {} of the {} steps used checkpointing", with_regions, steps.size()));
  }
  if (result.status == Status::pass) {
    result.notes.push_back(fmt::format(
        "the first {} were compared; if the script changes its setup later, --steps N runs more",
        counted(steps.size(), "optimizer step")));
  }
}

CaseResult judge_on_this_machine(CommandRunner& runner, const Options& options,
                                 ModelResult& model) {
  DeterministicRunner deterministic(runner);
  TrialCache trials(deterministic);
  const Trial as_it_is{.mode = kAsConfigured,
                       .checkpointing = true,
                       .steps = options.steps,
                       .layout = {.needs_enabling = false}};
  const Run& candidate = trials.run(as_it_is);
  if (auto result = nothing_to_compare(candidate, runner.has_other_machines())) return *result;

  Survey survey{.configuration = {.checkpointing_on = true, .needs_enabling = false},
                .batches = options.steps};
  // Only eager mode shows the modules and the regions, from which the control is found.
  const auto surveyed = [&](const Trial& trial) {
    return candidate.main().is_compiled ? in_eager_mode(trial) : trial;
  };
  Trial control = control_of(as_it_is);
  control.layout.disabling = find_command_control(trials, surveyed(as_it_is), survey.notes);
  const Run& baseline = trials.run(control);

  std::optional<CaseResult> worst;
  const auto study = [&](int rank) {
    runner.main_rank = rank;
    survey.plain = deterministic.run(surveyed(control));
    if (!survey.plain.failure) survey.layout = plan_layout(survey.plain.main());
    survey.layout.disabling = control.layout.disabling;
    survey.layout.needs_enabling = false;
    Checker checker(deterministic, diagnose_if_repeatable, options, survey);
    const CaseResult result = checker.check(kAsConfigured);
    model = checker.model();
    worst = worst ? more_telling(*worst, result) : result;
  };
  const std::vector<int> parts = ranks_to_study(candidate);
  for (const int rank : parts) {
    if (!worst || !has_cause(*worst)) study(rank);
  }
  // A fault on one rank reaches the gradients of all, and shows in that rank's trace alone.
  for (int rank = 0; rank < std::ssize(candidate.ranks); ++rank) {
    const bool unexplained = worst->status == Status::fail && !has_cause(*worst);
    if (unexplained && !std::ranges::contains(parts, rank)) study(rank);
  }
  if (worst->status == Status::inconclusive && !baseline.failure &&
      !same_results(baseline, candidate) && !has_repeatable_losses(trials, control))
    worst->reason = kUnrepeatable;
  if (worst->status == Status::pass) qualify_pass(deterministic.run(as_it_is), *worst);
  return *worst;
}

}  // namespace

ModelResult check_command(CommandRunner& runner, const Options& options) {
  ModelResult model;
  CaseResult result = judge_on_this_machine(runner, options, model);
  const std::vector<CaseResult> all = runner.exchange_results(result);
  for (const CaseResult& other : all) {
    if (&more_telling(result, other) != &other) continue;
    result = other;
    result.notes.emplace_back("this is the result of another machine's ranks");
  }
  if (!all.empty())
    model.notes.push_back(
        fmt::format("each machine compared its own ranks, {} in all", all.size()));
  model.cases = {result};
  return model;
}

}  // namespace gradparity
