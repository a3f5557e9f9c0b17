#include "judging/survey.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "judging/structure.h"
#include "judging/trace.h"
#include "kernels/compare.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using Strings = std::vector<std::string>;

bool listed(const Strings& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

bool backward_finished(const Observation& run, const StepRecord& step, const Region& region) {
  return !run.failure && std::ranges::any_of(step.spans, [&](const Span& span) {
    return span.again && &step.regions[span.region] == &region;
  });
}

/// Whether a region of a survey is a checkpoint through which training passes.
bool checkpoints(const Observation& run, const StepRecord& step, const Region& region,
                 const Disabling& disabling) {
  if (region.in_backward || !region.grad_enabled) return false;
  if (region.kind != RegionKind::function) {
    return region.any_input_requires_grad || region.output_gradient != OutputGradient::untracked ||
           run.failure;
  }
  if (region.bypassed || listed(disabling.custom_gradients, region.function)) return false;
  // With frozen inputs, or with a fault, a hand-written checkpoint never gets to recompute.
  return region.recomputed || (region.handed_code && !backward_finished(run, step, region) &&
                               (run.failure ? block_of(step, region) != region.module
                                            : trains_inside(run, step, region)));
}

void each_checkpoint(const Observation& run, const Disabling& disabling, const auto& visit) {
  for (const StepRecord& step : run.steps) {
    for (const Region& region : step.regions) {
      if (checkpoints(run, step, region, disabling)) visit(step, region);
    }
  }
}

int64_t count_checkpoints(const Observation& run, const Disabling& disabling) {
  int64_t count = recomputations_by_hooks(run);
  each_checkpoint(run, disabling, [&](const StepRecord&, const Region&) { ++count; });
  return count;
}

std::set<std::string> called_modules(const Observation& run) {
  std::set<std::string> paths;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) paths.insert(run.path(call.module));
  }
  return paths;
}

bool repeats_its_forward(const StepRecord& step, const Span& backward) {
  std::multiset<std::string> again;
  for (const Op* op : ops_of(step, static_cast<int>(&backward - step.spans.data()))) {
    again.insert(op->name);
  }
  const Ops forward = ops_of(step, step.regions[backward.region].span);
  const auto repeated = std::ranges::count_if(
      forward, [&](const Op* op) { return !again.extract(op->name).empty(); });
  return static_cast<double>(repeated) >
         thresholds::kRepeatedOperatorShare * static_cast<double>(forward.size());
}

/// Turns off one means of checkpointing after another, and keeps each change that the record shows
/// to work.
class ControlSearch {
 public:
  ControlSearch(TrialCache& trials, Trial trial) : trials_(trials), trial_(std::move(trial)) {}

  const Run& run() { return trials_.run(trial_); }
  [[nodiscard]] const Disabling& disabling() const { return trial_.layout.disabling; }
  int64_t remaining() { return count_checkpoints(run().main(), disabling()); }

  void set_aside_custom_gradients() {
    std::set<std::string> doubtful;
    each_checkpoint(run().main(), disabling(), [&](const StepRecord& step, const Region& region) {
      if (region.kind == RegionKind::function && !region.handed_code &&
          block_of(step, region) == region.module) {
        doubtful.insert(region.function);
      }
    });
    if (doubtful.empty()) return;
    Trial traced = trial_;
    traced.tracing = Tracing::outputs;
    if (trials_.run(traced).failure) return;
    for (const StepRecord& step : trials_.run(traced).main().steps) {
      for (const Span& span : step.spans) {
        if (span.again && repeats_its_forward(step, span)) {
          doubtful.erase(step.regions[span.region].function);
        }
      }
    }
    trial_.layout.disabling.custom_gradients.assign(doubtful.begin(), doubtful.end());
  }

  /// Whether a switch or a flag of the model was on.
  bool turn_switches_off() {
    const Disabling before = disabling();
    if (run().main().facts.switch_is_on) trial_.layout.disabling.switch_off = true;
    const Strings flags = run().main().facts.flags;
    for (const std::string& flag : flags) {
      if (remaining() == 0 && !run().failure) break;
      try_flag(flag);
    }
    return disabling() != before;
  }

  void inline_functions() {
    Disabling inlining = disabling();
    each_checkpoint(run().main(), disabling(), [&](const StepRecord&, const Region& region) {
      if (region.kind == RegionKind::function &&
          !listed(inlining.inlined_functions, region.function)) {
        inlining.inlined_functions.push_back(region.function);
      }
    });
    if (inlining == disabling() || try_if_gradients_stay(inlining)) return;
    inlining.ignore_inner_no_grad = true;
    try_if_gradients_stay(inlining);
  }

  void turn_hooks_off() {
    if (recomputations_by_hooks(run().main()) == 0) return;
    Disabling without_hooks = disabling();
    without_hooks.saved_tensor_hooks_off = true;
    try_if_gradients_stay(without_hooks);
  }

 private:
  const Run& run_with(const Disabling& other) {
    Trial trial = trial_;
    trial.layout.disabling = other;
    return trials_.run(trial);
  }

  bool keep_if_better(const Disabling& other) {
    const Run& changed = run_with(other);
    if (changed.failure) return false;
    if (!run().failure && count_checkpoints(changed.main(), other) >= remaining()) return false;
    trial_.layout.disabling = other;
    return true;
  }

  /// A flag that takes layers away, and not only their checkpoints, would give another model.
  void try_flag(const std::string& flag) {
    Disabling other = disabling();
    other.cleared_flags.push_back(flag);
    if (std::ranges::includes(called_modules(run_with(other).main()),
                              called_modules(run().main()))) {
      keep_if_better(other);
    }
  }

  /// Code that is run in a way that it was not written for may cut the graph.
  bool try_if_gradients_stay(const Disabling& other) {
    const Run& changed = run_with(other);
    for (const StepRecord& step : changed.main().steps) {
      for (const Region& region : step.regions) {
        if (region.kind == RegionKind::function && region.bypassed && region.grad_enabled &&
            region.output_gradient == OutputGradient::untracked &&
            (region.any_input_requires_grad || trains_inside(changed.main(), step, region))) {
          return false;
        }
      }
    }
    return std::ranges::includes(signal(changed).non_zero, signal(run()).non_zero) &&
           keep_if_better(other);
  }

  TrialCache& trials_;
  Trial trial_;
};

int batches_to_run(const Observation& seen, const Options& options) {
  if (options.batches > 0) return seen.facts.batches;
  int64_t bytes = 1;
  for (const StepRecord& step : seen.steps) {
    for (const Snapshot& tensor : step.tensors)
      bytes += tensor.present ? packed_size(tensor.view()) : 0;
  }
  const int64_t affordable =
      std::max<int64_t>(thresholds::kGradientBytes / bytes, thresholds::kFewestSteps);
  return static_cast<int>(std::min<int64_t>(seen.facts.batches, affordable));
}

bool has_adapters(const Observation& seen) {
  const auto is_adapter = [](const Snapshot& tensor) {
    std::string name = tensor.name;
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    return tensor.role == Role::gradient &&
           (name.find("lora") != std::string::npos || name.find("adapter") != std::string::npos);
  };
  return seen.facts.has_peft || (seen.facts.has_frozen_parameters && !seen.steps.empty() &&
                                 std::ranges::any_of(seen.steps.front().tensors, is_adapter));
}

/// Whether any module of a repeated block runs in one of the subject's own checkpoints.
bool checkpoints_a_block(const Observation& arrived, const Layout& layout) {
  bool found = recomputations_by_hooks(arrived) > 0;
  each_checkpoint(arrived, layout.disabling, [&](const StepRecord& step, const Region& region) {
    const int callee = block_of(step, region);
    // The composable checkpoint begins inside the call of the module that it covers.
    if (callee == region.module && region.kind == RegionKind::function) return;
    found = found || std::ranges::any_of(layout.blocks, [&](const std::string& block) {
              return within(arrived.path(callee), block) ||
                     (callee != region.module && within(block, arrived.path(callee)));
            });
  });
  return found;
}

}  // namespace

int batches_to_draw(const Options& options, bool indexed) {
  if (options.batches > 0) return options.batches;
  return indexed ? thresholds::kMostIndexedBatches : thresholds::kMostGivenBatches;
}

std::optional<std::string> checkpointing_in_control(const Run& control,
                                                    const Disabling& disabling) {
  const auto recomputes = [](const std::string& what) {
    return what +
           " recomputes even in the control; build the model without it, and turn it on in "
           "enable_checkpointing";
  };
  for (const Observation& rank : control.ranks) {
    for (const StepRecord& step : rank.steps) {
      for (const Region& region : step.regions) {
        if (!region.recomputed || listed(disabling.custom_gradients, region.function)) continue;
        return recomputes(region.function.empty() ? "a region"
                                                  : "the custom Function " + region.function);
      }
    }
    if (recomputations_by_hooks(rank) > 0) return recomputes("a hook");
  }
  if (!disabling.switch_stays_on) return {};
  return "the model is built with its switch on; build it with the switch off, or give it "
         "disable_checkpointing";
}

Survey survey_subject(Runner& runner, const Options& options) {
  TrialCache trials(runner);
  Trial trial{.survey = true, .steps = 1, .move_weights = false};
  const SubjectFacts facts = trials.run(trial).main().facts;
  Survey survey{.batches = batches_to_run(trials.run(trial).main(), options)};
  if (survey.batches < facts.batches || facts.more_batches) {
    survey.notes.push_back(
        fmt::format("only the first {} of the subject's batches were run; --batches N runs more",
                    survey.batches));
  }
  // A model may checkpoint only for some batches, such as the long ones.
  if (!trials.run(trial).failure) trial.steps = std::max(survey.batches, 1);
  const Run& arrived = trials.run(trial);
  if (arrived.failure && arrived.failure->kind != FailureKind::raised) {
    survey.plain = arrived;
    return survey;
  }

  ControlSearch search(trials, trial);
  search.set_aside_custom_gradients();
  const bool has_regions = search.remaining() > 0;
  const bool switch_was_on = search.turn_switches_off();
  search.inline_functions();
  search.turn_hooks_off();
  survey.plain = search.run();
  Configuration& configuration = survey.configuration;
  configuration.checkpointing_on = has_regions || switch_was_on;
  configuration.has_adapters = has_adapters(survey.plain.main());
  survey.layout.disabling = search.disabling();
  if (survey.plain.failure) {
    configuration.needs_enabling = !configuration.checkpointing_on;
    return survey;
  }

  Layout& layout = survey.layout = plan_layout(survey.plain.main());
  layout.disabling = search.disabling();
  if (!configuration.checkpointing_on) return survey;
  // A checkpointed loss or activation function leaves the switch for the blocks still to be
  // checked.
  const bool switch_is_unused =
      facts.has_switch && !switch_was_on && !checkpoints_a_block(arrived.main(), layout);
  layout.needs_enabling = configuration.needs_enabling = facts.switch_is_wanted || switch_is_unused;
  layout.disabling.switch_stays_on = facts.switch_cannot_be_turned_off && !switch_is_unused;
  layout.wrapped.clear();
  std::set<Site> sites;
  for (const StepRecord& step : arrived.main().steps) {
    for (const Region& region : step.regions) sites.insert(region.site);
  }
  layout.own_regions.assign(sites.begin(), sites.end());
  return survey;
}

}  // namespace gradparity
