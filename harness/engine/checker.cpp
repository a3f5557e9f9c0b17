#include "engine/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cases/deepspeed.h"
#include "cases/matrix.h"
#include "engine/deltas.h"
#include "engine/effect.h"
#include "engine/structure.h"
#include "engine/verdict.h"

namespace gradparity {
namespace {

/// The power of two that puts the largest gradient near 256: far from both ends of fp16's range,
/// where a dynamic scaler would settle too.
double first_loss_scale(double largest_gradient) {
  if (largest_gradient <= 0) return 1;
  return std::exp2(std::clamp(std::floor(std::log2(256 / largest_gradient)), -24.0, 48.0));
}

/// A counter that runs ahead, or a rare draw that is not replayed, may take this long to show.
constexpr int kLongerSteps = 24;

bool leaves_other_state(Lab& lab, Trial trial) {
  const Run& run = lab.run(trial);
  const Run& control = lab.run(control_of(trial));
  if (run.failure || control.failure) return true;
  if (run.main().steps.back().loose_state == control.main().steps.back().loose_state) return false;
  // ZeRO-3 keeps counters of its own on each module, and those are not the subject's state.
  if (trial.mode.parallel != Parallel::zero3) return true;
  trial.mode.parallel = Parallel::none;
  return leaves_other_state(lab, trial);
}

std::string output_of(const Run& run) {
  return run.output + (run.failure ? run.failure->traceback : "");
}

/// Reentrant regions accumulate one by one, which is harmless only without a distributed wrapper.
void note_accumulations(const Observation& run, const Observation& control, CaseResult& result) {
  const StepRecord& step = run.steps.back();
  const std::vector<std::string> repeated = accumulated_again(step, control.steps.back());
  if (repeated.empty()) return;
  result.notes.push_back(fmt::format(
      "{}: the gradient of {} is accumulated {} times in one backward, which would break under "
      "DDP or ZeRO",
      name(Cause::reduced_twice), repeated.front(),
      step.accumulations.at(repeated.front()).size()));
}

}  // namespace

CaseResult refusal(const Failure& failure, const std::string& reason) {
  const bool unsupported = failure.ending == Ending::unsupported;
  return {.status = unsupported ? Status::unsupported : Status::error,
          .reason = unsupported ? failure.message : reason,
          .output = failure.traceback};
}

Checker::Checker(Runner& runner, Diagnose diagnose, std::string deepspeed_config)
    : lab_(runner), diagnose_(std::move(diagnose)), deepspeed_config_(std::move(deepspeed_config)) {
  const Run survey = runner.run({.steps = 1});
  const Observation& seen = survey.main();
  if (!seen.modules.empty()) model_.model_class = seen.modules.front().type;
  for (const ParameterInfo& parameter : seen.parameters) model_.parameters += parameter.elements;
  model_.notes = seen.notes;
  if (survey.failure) {
    refusal_ = refusal(*survey.failure, "even without checkpointing it " + failure_words(survey));
    refusal_->output = output_of(survey);
    return;
  }
  layout_ = plan_layout(seen);
  repeated_ = repeated_blocks(seen);
  const Signal found = signal(survey);
  finite_ = found.finite;
  largest_gradient_ = found.largest_norm;
}

Trial Checker::settle(const Mode& mode, std::vector<std::string>& notes) {
  Trial trial{.mode = mode,
              .checkpointing = true,
              .cast_weights = casts_weights(deepspeed_config_, mode),
              .layout = layout_};
  const auto control = [&]() -> const Run& { return lab_.run(control_of(trial)); };
  if (mode.precision == Precision::fp16) trial.loss_scale = first_loss_scale(largest_gradient_);
  if (const auto& failure = control().failure;
      failure && failure->ending == Ending::raised && failure->step >= 0) {
    trial.repeat_batch = true;
    // The first reason is the one to give if the subject's own batch does no better.
    trial.repeat_batch = !control().failure;
    if (trial.repeat_batch) {
      notes.emplace_back(
          "the subject's first batch was used throughout, since it refuses the others");
    }
  }
  if (mode.precision != Precision::fp16 || !finite_) return trial;
  for (int tries = 0; tries < 4 && !control().failure && !signal(control()).finite; ++tries) {
    trial.loss_scale /= 128;
  }
  return trial;
}

CaseResult Checker::decide(const Mode& mode) {
  if (refusal_) return *refusal_;
  std::vector<std::string> notes;
  Trial trial = settle(mode, notes);
  const Run& control = lab_.run(control_of(trial));
  if (control.failure) {
    CaseResult result =
        refusal(*control.failure, "even without checkpointing it " + failure_words(control));
    // The subject ran in the plain mode, so what fails now is this mode.
    if (!share_control(mode, Mode{}) && control.failure->ending != Ending::no_room) {
      result.status = Status::unsupported;
    }
    result.output = output_of(control);
    return result;
  }
  if (finite_ && !share_control(mode, Mode{}) && !signal(control).finite) {
    return {
        .status = Status::unsupported,
        .reason = "even without checkpointing its loss or gradients are not finite in this mode"};
  }

  CaseResult result = judge(lab_, trial);
  if (result.status == Status::pass && leaves_other_state(lab_, trial)) {
    Trial longer = trial;
    longer.steps = kLongerSteps;
    if (!lab_.run(control_of(longer)).failure) {
      trial = longer;
      result = judge(lab_, trial);
    }
    notes.push_back(
        fmt::format("checkpointing leaves a generator or a module's attribute in another "
                    "state, so {} steps were compared",
                    trial.steps));
  }
  const Run& run = lab_.run(trial);
  const Observation& seen = run.main();
  for (const std::string& note : seen.notes) {
    if (std::ranges::count(model_.notes, note) == 0) notes.push_back(note);
  }
  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
  result.output = output_of(run);
  if (control.output != run.output) result.output.insert(0, control.output);
  if (result.status == Status::unsupported) return result;
  if (!seen.steps.empty()) {
    result.regions = static_cast<int>(switched_regions(seen.steps.front(), control.main()).size());
  }
  if (!run.failure) {
    const Memory held{control.main().steps.back().held_bytes, seen.steps.back().held_bytes};
    if (held.control >= 0 && held.checkpointed >= 0) result.memory = held;
    Coverage blocks = coverage(seen, repeated_);
    result.uncovered = std::move(blocks.uncovered);
    result.unreached = std::move(blocks.unreached);
  }
  if (result.status == Status::pass && mode.parallel == Parallel::none) {
    note_accumulations(seen, control.main(), result);
  }
  if (result.status == Status::fail) diagnose_(lab_, trial, result);
  return result;
}

CaseResult Checker::check(const Mode& mode) {
  const auto start = std::chrono::steady_clock::now();
  // A control serves each flavour, and a plain float64 trial each precision.
  const auto still_needed = [&](const Trial& one) {
    const Mode& m = one.mode;
    if (one.float64 && m.precision == Precision::fp32) {
      return m.tuning == mode.tuning && m.parallel == mode.parallel && m.step == mode.step;
    }
    return !one.checkpointing && share_control(m, mode);
  };
  lab_.keep_only(still_needed);
  CaseResult result = decide(mode);
  result.mode = mode;
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace gradparity
