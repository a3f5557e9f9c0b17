#include "judging/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>

#include "cases/deepspeed.h"
#include "cases/matrix.h"
#include "judging/compiled_graphs.h"
#include "judging/deltas.h"
#include "judging/effect.h"
#include "judging/memory.h"
#include "judging/region_signal.h"
#include "judging/structure.h"
#include "judging/verdict.h"
#include "recording/thresholds.h"
#include "reports/text.h"

namespace gradparity {
namespace {

/// A power of two, so that scaling rounds nothing. The bounds keep it finite in float32.
double first_loss_scale(double largest_gradient) {
  if (largest_gradient <= 0) return 1;
  const double exponent = std::floor(std::log2(thresholds::kScaledGradientNorm / largest_gradient));
  return std::exp2(std::clamp(exponent, -24.0, 48.0));
}

std::vector<Checkpoint> flavours_of(const Observation& run) {
  std::set<Checkpoint> flavours;
  if (recomputations_by_hooks(run) > 0) flavours.insert(Checkpoint::non_reentrant);
  for (const StepRecord& step : run.steps) {
    for (const Region& region : step.regions) {
      if (!region.is_checkpoint()) continue;
      flavours.insert(region.reentrant() ? Checkpoint::reentrant : Checkpoint::non_reentrant);
    }
  }
  return {flavours.begin(), flavours.end()};
}

void note_coverage(size_t blocks, CaseResult& result) {
  if (!result.uncovered.empty()) {
    result.notes.push_back(
        fmt::format("checkpointing covers {} of the {} repeated blocks, and not {}",
                    blocks - result.uncovered.size() - result.unreached.size(), blocks,
                    some_of(result.uncovered)));
  }
  if (!result.unreached.empty()) {
    result.notes.push_back(fmt::format("the batches never reach {} of the {} repeated blocks: {}",
                                       result.unreached.size(), blocks, some_of(result.unreached)));
  }
}

std::string output_of(const Run& run) {
  return run.output + (run.failure ? run.failure->traceback : "");
}

CaseResult skipped_result_of(const Run& control, const Disabling& disabling) {
  const Failure& failure = *control.failure;
  const bool in_recomputation = failure.backward && (failure.span >= 0 || failure.module >= 0);
  if (failure.kind == FailureKind::raised && in_recomputation &&
      checkpointing_in_control(control, disabling)) {
    // The forward ran, so this is a fault whatever the control does.
    return {.status = Status::fail,
            .findings = {{.kind = Kind::crash,
                          .message = "a recomputation that cannot be turned off " +
                                     describe_failure(control),
                          .module = control.main().path(failure.module),
                          .file = failure.site.file,
                          .line = failure.site.line}},
            .output = output_of(control)};
  }
  const bool own = is_subjects_fault(failure.kind);
  CaseResult result = skipped_result(
      failure, (own ? "even without checkpointing it " : "the baseline without checkpointing ") +
                   describe_failure(control));
  result.output = output_of(control);
  return result;
}

/// Reentrant regions each accumulate gradients, which is harmless only without DDP or sharding.
void note_accumulations(const Observation& run, const Observation& control, CaseResult& result) {
  const StepRecord& step = run.steps.back();
  const std::vector<std::string> repeated = accumulated_repeatedly(step, control.steps.back());
  if (repeated.empty()) return;
  result.notes.push_back(fmt::format(
      "{}: the gradient of {} is accumulated {} times in one backward, which would break under "
      "DDP or ZeRO",
      name(Cause::reduced_twice), repeated.front(),
      step.accumulations.at(repeated.front()).size()));
}

}  // namespace

CaseResult skipped_result(const Failure& failure, const std::string& reason) {
  const bool unsupported =
      failure.kind == FailureKind::unsupported || failure.kind == FailureKind::needs_ranks;
  return {.status = unsupported ? Status::unsupported : Status::error,
          .reason = unsupported ? failure.message : reason,
          .output = failure.traceback};
}

Checker::Checker(Runner& runner, Diagnose diagnose, const Options& options)
    : Checker(runner, std::move(diagnose), options, survey_subject(runner, options)) {}

Checker::Checker(Runner& runner, Diagnose diagnose, const Options& options, Survey survey)
    : trials_(runner),
      diagnose_(std::move(diagnose)),
      deepspeed_config_(options.deepspeed_json),
      ranks_(options.ranks) {
  const Observation& seen = survey.plain.main();
  if (!seen.modules.empty()) model_.model_class = seen.modules.front().type;
  for (const ParameterInfo& parameter : seen.parameters) model_.parameters += parameter.elements;
  model_.notes = seen.notes;
  model_.config = seen.facts.config;
  configuration_ = survey.configuration;
  compiles_itself_ = seen.calls_compiled_code;
  if (survey.plain.failure) {
    skipped_result_ = skipped_result_of(survey.plain, survey.layout.disabling);
    return;
  }
  layout_ = std::move(survey.layout);
  batches_ = survey.batches;
  survey_notes_ = std::move(survey.notes);
  repeated_ = repeated_blocks(seen);
  const GradientStats found = signal(survey.plain);
  finite_ = found.finite;
  largest_gradient_ = found.largest_norm;
}

/// In fp16 this lowers the trial's loss scale for as long as the control overflows.
bool Checker::control_is_usable(Trial& trial) {
  for (int tries = 0;; ++tries) {
    const Run& control = trials_.run(control_of(trial));
    if (control.failure) return false;
    if (!finite_ || signal(control).finite) return true;
    if (!traits(trial.mode.precision).scales_loss || tries == thresholds::kLossScaleTries)
      return false;
    trial.loss_scale /= thresholds::kLossScaleBackoff;
  }
}

/// gradparity's own additions must not break a healthy model. If the control fails, it is retried
/// without generated batches, and then also without weight updates.
Trial Checker::with_usable_control(const Trial& trial, std::vector<std::string>& notes) {
  Trial first = trial;
  if (control_is_usable(first)) return first;
  if (const auto& failure = trials_.run(control_of(first)).failure) {
    const bool one_batch = trial.mode.parallel == Parallel::none && trial.mode.step == Step::single;
    if (failure->kind != FailureKind::raised || failure->step < (one_batch ? 1 : 0)) return first;
  }
  Trial own_batches = trial;
  own_batches.batch_cycle = std::max(batches_, 1);
  Trial unmoved = own_batches;
  unmoved.move_weights = false;
  for (Trial other : {own_batches, unmoved}) {
    if (!control_is_usable(other)) continue;
    if (other.move_weights) {
      notes.emplace_back(
          "only the subject's own batches were used, since it cannot take variations of them");
    }
    return other;
  }
  return first;
}

Trial Checker::calibrate_trial(const Mode& mode, std::vector<std::string>& notes) {
  Trial trial{.mode = mode,
              .checkpointing = true,
              .steps = std::max(batches_, thresholds::kFewestSteps),
              .cast_weights = casts_weights(deepspeed_config_, mode),
              .layout = layout_};
  // A model's own switch turns its key-value cache off, which a recomputation would fill again.
  if (traits(mode.checkpoint).ignores_switch) trial = with(trial, Intervention::kv_cache_off);
  // If the user gave a batch for every forward of a step, none has to be generated.
  const bool has_ranks = mode.parallel != Parallel::none || configuration_.makes_process_group;
  const int forwards =
      traits(mode.step).forwards() * (has_ranks && !trial.shares_batches() ? ranks_ : 1);
  if (batches_ >= std::max(forwards, thresholds::kFewestSteps)) trial.batch_cycle = batches_;
  if (traits(mode.precision).scales_loss) trial.loss_scale = first_loss_scale(largest_gradient_);
  trial = with_usable_control(trial, notes);
  if (trials_.run(control_of(trial)).failure) return trial;
  if (const std::optional<Trial> alike = with_equal_random_numbers(trials_, trial)) {
    trial = *alike;
    notes.emplace_back(
        "the backend draws other random numbers for the graphs of each side, so both drew those of "
        "eager mode");
  }
  if (trial.steps >= thresholds::kStepsForSignal || trials_.run(trial).failure ||
      !region_without_signal(run_with_visible_regions(trials_, trial))) {
    return trial;
  }
  Trial longer = trial;
  longer.steps = thresholds::kStepsForSignal;
  return control_is_usable(longer) ? longer : trial;
}

/// The result of a case whose control is unusable.
std::optional<CaseResult> Checker::skipped_result_for(const Trial& trial) {
  const Run& control = trials_.run(control_of(trial));
  const bool plain_mode = share_control(trial.mode, Mode{});
  if (control.failure) {
    CaseResult result = skipped_result_of(control, layout_.disabling);
    // The subject ran in the plain mode, so an exception here means that this mode is unsupported.
    // A control that dies, hangs or still checkpoints shows nothing about the mode.
    if (!plain_mode && control.failure->kind == FailureKind::raised &&
        !checkpointing_in_control(control, layout_.disabling)) {
      result.status = Status::unsupported;
    }
    return result;
  }
  if (finite_ && !plain_mode && !signal(control).finite) {
    return CaseResult{
        .status = Status::unsupported,
        .reason = "even without checkpointing its loss or gradients are not finite in this mode"};
  }
  return {};
}

void Checker::describe_run(const Trial& trial, CaseResult& result) {
  const Run& run = trials_.run(trial);
  const Observation& seen = run.main();
  const Observation& control = trials_.run(control_of(trial)).main();
  result.flavours = flavours_of(seen);
  if (!seen.steps.empty()) {
    result.regions = static_cast<int>(switched_regions(seen.steps.front(), control).size()) +
                     regions_in_graphs(seen.steps.front());
  }
  if (run.failure) return;
  const PassIndex pass = measured_pass(seen, control).value_or(PassIndex{});
  const bool has_pass = !seen.steps.at(0).passes.empty() && !control.steps.at(0).passes.empty();
  const PassMemory plain = has_pass ? pass.in(control) : PassMemory{};
  const PassMemory checkpointed = has_pass ? pass.in(seen) : PassMemory{};
  if (plain.held >= 0 && checkpointed.held >= 0) {
    result.memory = {plain.held, checkpointed.held, plain.peak, checkpointed.peak};
  }
  Coverage blocks;
  if (!seen.has_memory_budget)
    blocks = coverage(run_with_visible_regions(trials_, trial).main(), repeated_);
  result.uncovered = std::move(blocks.uncovered);
  result.unreached = std::move(blocks.unreached);
  if (result.status != Status::pass) return;
  note_coverage(repeated_.size(), result);
  if (run.ranks.size() == 1 && trial.mode.parallel == Parallel::none)
    note_accumulations(seen, control, result);
}

CaseResult Checker::decide(const Mode& mode) {
  if (skipped_result_) return *skipped_result_;
  if (mode.checkpoint == Checkpoint::as_configured && !configuration_.checkpointing_on) {
    return {.status = Status::unsupported,
            .reason =
                "the subject arrives with checkpointing off; name a variant to have it turned on"};
  }
  if (mode.parallel != Parallel::none && configuration_.makes_process_group) {
    return {.status = Status::unsupported,
            .reason = "the subject makes a process group of its own, which --parallel none checks"};
  }
  if (mode.compile != Compile::off && compiles_itself_) {
    return {.status = Status::unsupported,
            .reason = "the subject calls torch.compile itself, which --compile off checks"};
  }
  std::vector<std::string> notes = survey_notes_;
  const Trial trial = calibrate_trial(mode, notes);
  if (auto refused = skipped_result_for(trial)) return *refused;

  CaseResult result = judge(trials_, against_control(trial));
  const Run& run = trials_.run(trial);
  const Run& control = trials_.run(control_of(trial));
  for (const std::string& note : run.main().notes) {
    if (!std::ranges::contains(model_.notes, note)) notes.push_back(note);
  }
  if (only_control_has_graphs(trials_, trial)) {
    notes.emplace_back(
        "torch.compile made no graph with checkpointing on, so that side ran eagerly; "
        "TORCH_LOGS=graph_breaks shows why");
  }
  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
  result.output = output_of(run);
  if (control.output != run.output) result.output.insert(0, control.output);
  if (result.status == Status::unsupported) return result;
  describe_run(trial, result);
  if (result.status == Status::fail) diagnose_(trials_, trial, result);
  return result;
}

CaseResult Checker::check(const Mode& mode) {
  const auto start = std::chrono::steady_clock::now();
  // Keep cached trials that later cases share: controls, and plain float64 trials.
  const auto still_needed = [&](const Trial& trial) {
    const Mode& m = trial.mode;
    if (trial.float64 && m.precision == Precision::fp32) {
      return training_setup(m) == training_setup(mode);
    }
    return !trial.checkpointing && share_control(m, mode);
  };
  trials_.keep_only(still_needed);
  CaseResult result = decide(mode);
  result.mode = mode;
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace gradparity
