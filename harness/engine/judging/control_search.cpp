#include "judging/control_search.h"

#include <algorithm>
#include <set>

#include "judging/compiled_graphs.h"
#include "judging/structure.h"
#include "judging/trace.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using Strings = std::vector<std::string>;

bool listed(const Strings& names, const std::string& name) {
  return std::ranges::contains(names, name);
}

bool backward_finished(const Observation& run, const StepRecord& step, const Region& region) {
  return !run.failure && std::ranges::any_of(step.spans, [&](const Span& span) {
    return span.is_recompute && &step.regions[span.region] == &region;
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

std::set<std::string> called_modules(const Observation& run) {
  std::set<std::string> paths;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) paths.insert(run.path(call.module));
  }
  return paths;
}

bool repeats_its_forward(const StepRecord& step, const Span& backward) {
  std::multiset<std::string> recomputed;
  for (const Op* op : ops_of(step, static_cast<int>(&backward - step.spans.data()))) {
    recomputed.insert(op->name);
  }
  const Ops forward = ops_of(step, step.regions[backward.region].span);
  const auto repeated = std::ranges::count_if(
      forward, [&](const Op* op) { return !recomputed.extract(op->name).empty(); });
  return static_cast<double>(repeated) >
         thresholds::kRepeatedOperatorShare * static_cast<double>(forward.size());
}

/// Turns off each means of checkpointing in turn, and keeps the changes that remove regions.
class ControlSearch {
 public:
  ControlSearch(TrialCache& trials, Trial trial) : trials_(trials), trial_(std::move(trial)) {}

  const Run& run() { return trials_.run(trial_); }
  [[nodiscard]] const Disabling& disabling() const { return trial_.layout.disabling; }
  int64_t remaining() { return count_checkpoints(run().main(), disabling()); }

  void set_aside_custom_gradients() {
    std::set<std::string> unproven;
    each_checkpoint(run().main(), disabling(), [&](const StepRecord& step, const Region& region) {
      if (region.kind == RegionKind::function && !region.handed_code &&
          block_of(step, region) == region.module) {
        unproven.insert(region.function);
      }
    });
    if (unproven.empty()) return;
    Trial traced = trial_;
    traced.tracing = Tracing::outputs;
    if (trials_.run(traced).failure) return;
    for (const StepRecord& step : trials_.run(traced).main().steps) {
      for (const Span& span : step.spans) {
        if (span.is_recompute && repeats_its_forward(step, span)) {
          unproven.erase(step.regions[span.region].function);
        }
      }
    }
    trial_.layout.disabling.custom_gradients.assign(unproven.begin(), unproven.end());
  }

  /// Whether an enable method had been called, or a flag of the model was on.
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

  /// Rejects a flag that removes layers as well as checkpoints, since that gives another model.
  void try_flag(const std::string& flag) {
    Disabling other = disabling();
    other.cleared_flags.push_back(flag);
    if (std::ranges::includes(called_modules(run_with(other).main()),
                              called_modules(run().main()))) {
      keep_if_better(other);
    }
  }

  /// Keeps `other` only if no gradient is lost, since inlining a Function may cut the graph.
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

}  // namespace

void each_checkpoint(const Observation& run, const Disabling& disabling,
                     const RegionVisitor& visit) {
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
    if (pass_with_recomputing_graph(rank)) return recomputes("a compiled graph");
  }
  if (!disabling.switch_stays_on) return {};
  return "the model is built with checkpointing on; build it with checkpointing off, or give it "
         "disable_checkpointing";
}

bool is_same_model_without_checkpoints(const Run& control, const Run& checkpointed) {
  return !control.failure && count_checkpoints(control.main(), {}) == 0 &&
         std::ranges::includes(called_modules(control.main()), called_modules(checkpointed.main()));
}

Control find_control(TrialCache& trials, const Trial& trial) {
  ControlSearch search(trials, trial);
  search.set_aside_custom_gradients();
  const bool had_regions = search.remaining() > 0;
  const bool was_enabled = search.turn_switches_off();
  search.inline_functions();
  search.turn_hooks_off();
  return {search.disabling(), had_regions, was_enabled};
}

}  // namespace gradparity
