#include "judging/effect.h"

#include <fmt/core.h>

#include <algorithm>

#include "judging/compiled_graphs.h"
#include "judging/compiler_effect.h"
#include "judging/memory.h"
#include "judging/structure.h"
#include "judging/trace.h"
#include "reports/text.h"

namespace gradparity {
namespace {

bool any_region(const Observation& run, const auto& matches) {
  return std::ranges::any_of(run.steps, [&](const StepRecord& step) {
    return std::ranges::any_of(step.regions, matches);
  });
}

/// Whether the variant can run in this region's place. One that replaces torch's function reaches a
/// custom checkpoint only if that is its own library's.
bool takes(const Region& region, const CheckpointTraits& variant) {
  return region.kind != RegionKind::function ||
         (!variant.library.empty() && region.library == variant.library);
}

/// Whether this region is nested with one that has the other use_reentrant.
bool nests_both_flavours(const StepRecord& step, const Region& region) {
  const auto holds = [&](const Region& outer, const Region& inner) {
    return outer.span >= 0 && inner.span >= 0 && inside(step, inner.span, outer.span);
  };
  return std::ranges::any_of(step.regions, [&](const Region& other) {
    return other.is_checkpoint() && other.reentrant() != region.reentrant() &&
           (holds(region, other) || holds(other, region));
  });
}

/// What the regions of a checkpointed run did.
struct RegionCounts {
  int regions = 0;
  int as_asked = 0;
  /// Excludes always-on regions, and those nested with one of the requested variant.
  int other_flavour = 0;
  bool by_hooks = false;  ///< Modules were recomputed outside every region.
  bool recomputed = false;
  bool carry_gradient = false;
  bool flavour_applies = false;
};

RegionCounts count_regions(const Trial& trial, const Observation& run, const Observation& control) {
  const CheckpointTraits& variant = traits(trial.mode.checkpoint);
  RegionCounts counts;
  counts.by_hooks = recomputations_by_hooks(run) > recomputations_by_hooks(control);
  counts.recomputed = counts.by_hooks;
  counts.as_asked = counts.by_hooks && !variant.reentrant ? 1 : 0;
  counts.flavour_applies = !variant.replaces_torch;
  for (const StepRecord& step : run.steps) {
    for (const int index : switched_regions(step, control)) {
      const Region& region = step.regions[index];
      ++counts.regions;
      counts.flavour_applies |= takes(region, variant);
      // Selective checkpointing and the like may leave nothing to redo in some regions, not all.
      counts.recomputed |= region.recomputed && region.made_bytes != 0;
      counts.carry_gradient =
          counts.carry_gradient || (region.grad_enabled && (region.any_input_requires_grad ||
                                                            trains_inside(run, step, region)));
      if (region.reentrant() == variant.reentrant) {
        ++counts.as_asked;
      } else if (!std::ranges::contains(trial.layout.own_regions, region.site) &&
                 !nests_both_flavours(step, region)) {
        ++counts.other_flavour;
      }
    }
  }
  return counts;
}

/// Set if the subject offers no way to run the variant.
std::optional<std::string> why_variant_cannot_run(Checkpoint variant, const Observation& run,
                                                  const RegionCounts& counts) {
  if (!counts.flavour_applies) {
    return fmt::format("the subject has a checkpoint of its own, whose place {} cannot take",
                       name(variant));
  }
  if (!run.flavour_fixed || counts.as_asked > 0) return {};
  return fmt::format(
      "the model checkpoints with use_reentrant={}, and has no way to ask for the other",
      python_bool(!traits(variant).reentrant));
}

Finding mode_ignored(bool reentrant) {
  return {.kind = Kind::mode_ignored,
          .message =
              fmt::format("use_reentrant={} was asked for, but the model ran with use_reentrant={}",
                          python_bool(reentrant), python_bool(!reentrant))};
}

Effect measure_freed_memory(TrialCache& trials, const Comparison& comparison,
                            const RegionCounts& counts) {
  using enum Effect::Outcome;
  const Observation& run = trials.run(comparison.candidate).main();
  const Observation& control = trials.run(comparison.baseline).main();
  if (auto effect = effect_in_graphs(comparison.candidate, run, control)) return *effect;
  if (!counts.recomputed) {
    if (counts.regions == 0) return {absent, "checkpointing was enabled, and no region ran"};
    if (counts.carry_gradient) return {absent, "regions ran, and nothing was recomputed"};
    return {unmeasured, "no gradient passes through any checkpointed region"};
  }
  if (run.matmuls && control.matmuls) return compiler_effect(*run.matmuls, *control.matmuls);
  const std::optional<PassIndex> pass = measured_pass(run, control);
  if (!pass)
    return {unmeasured, "no forward with a region was followed by a backward in the same step"};
  if (pass->in(run).held < 0 || pass->in(control).held < 0) {
    return {unmeasured, kMemoryNotCounted};
  }
  const std::optional<KeptMemory> kept = find_kept_memory(trials, comparison.candidate);
  return kept ? Effect{absent, kept->message} : Effect{confirmed};
}

Effect check_recomputation(TrialCache& trials, const Comparison& comparison) {
  const Checkpoint variant = comparison.candidate.mode.checkpoint;
  const Run& run = trials.run(comparison.candidate);
  const RegionCounts counts =
      count_regions(comparison.candidate, run.main(), trials.run(comparison.baseline).main());
  const bool variant_matters =
      variant != Checkpoint::as_configured && (counts.regions > 0 || counts.by_hooks);
  if (const auto reason =
          variant_matters ? why_variant_cannot_run(variant, run.main(), counts) : std::nullopt) {
    return {Effect::Outcome::unsupported, *reason};
  }
  Effect effect = run.failure ? Effect{} : measure_freed_memory(trials, comparison, counts);
  if (variant_matters && !run.main().flavour_fixed &&
      (counts.other_flavour > 0 || counts.as_asked == 0)) {
    effect.findings.push_back(mode_ignored(traits(variant).reentrant));
  }
  return effect;
}

}  // namespace

Comparison against_control(const Trial& checkpointed) {
  return {control_of(checkpointed), checkpointed, check_recomputation};
}

std::vector<int> switched_regions(const StepRecord& step, const Observation& control) {
  std::vector<int> found;
  for (int index = 0; index < std::ssize(step.regions); ++index) {
    const Region& region = step.regions[index];
    const auto always_on = [&](const Region& other) {
      return other.is_checkpoint() && other.function == region.function;
    };
    if (!region.is_checkpoint() || region.in_backward) continue;
    if (region.kind != RegionKind::function || !any_region(control, always_on)) {
      found.push_back(index);
    }
  }
  return found;
}

}  // namespace gradparity
