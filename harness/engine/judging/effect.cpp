#include "judging/effect.h"

#include <fmt/core.h>

#include <algorithm>

#include "judging/compiler_effect.h"
#include "judging/memory.h"
#include "judging/structure.h"
#include "judging/trace.h"

namespace gradparity {
namespace {

bool any_region(const Observation& run, const auto& matches) {
  return std::ranges::any_of(run.steps, [&](const StepRecord& step) {
    return std::ranges::any_of(step.regions, matches);
  });
}

/// The flavours beyond torch's two take the place of torch's function, so they reach a custom
/// checkpoint only if it is their library's own.
bool takes(const Region& region, Checkpoint flavour) {
  if (region.kind != RegionKind::function) return true;
  switch (flavour) {
    case Checkpoint::deepspeed:
    case Checkpoint::deepspeed_offload:
      return region.function.starts_with("deepspeed.");
    case Checkpoint::xla:
      return region.function.starts_with("torch_xla.");
    default:
      return region.function.starts_with("bmtrain.");
  }
}

/// Whether a region of the other flavour holds this one, or lies inside it.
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
  int other_flavour =
      0;  ///< Without those that are always on, and those nested with the asked one.
  bool by_hooks = false;  ///< Modules were recomputed outside every region.
  bool recomputed = false;
  bool carry_gradient = false;
  bool flavour_applies = false;
};

RegionCounts count_regions(const Trial& trial, const Observation& run, const Observation& control) {
  const Checkpoint flavour = trial.mode.checkpoint;
  RegionCounts counts;
  counts.by_hooks = recomputations_by_hooks(run) > recomputations_by_hooks(control);
  counts.recomputed = counts.by_hooks;
  counts.as_asked = counts.by_hooks && !is_reentrant(flavour) ? 1 : 0;
  counts.flavour_applies = flavour <= Checkpoint::non_reentrant;
  for (const StepRecord& step : run.steps) {
    for (const int index : switched_regions(step, control)) {
      const Region& region = step.regions[index];
      ++counts.regions;
      counts.flavour_applies |= takes(region, flavour);
      // Selective checkpointing and the like may leave nothing to redo in some regions, not all.
      counts.recomputed |= region.recomputed && region.made_bytes != 0;
      counts.carry_gradient =
          counts.carry_gradient || (region.grad_enabled && (region.any_input_requires_grad ||
                                                            trains_inside(run, step, region)));
      if (region.reentrant() == is_reentrant(flavour)) {
        ++counts.as_asked;
      } else if (std::ranges::count(trial.layout.own_regions, region.site) == 0 &&
                 !nests_both_flavours(step, region)) {
        ++counts.other_flavour;
      }
    }
  }
  return counts;
}

void judge_flavour(Checkpoint flavour, const Observation& run, const RegionCounts& counts,
                   Effect& effect) {
  if (flavour == Checkpoint::as_configured || (counts.regions == 0 && !counts.by_hooks)) return;
  const char* other = is_reentrant(flavour) ? "non-reentrant" : "reentrant";
  if (!counts.flavour_applies) {
    effect.unsupported = fmt::format(
        "the subject has a checkpoint of its own, whose place {} cannot take", name(flavour));
  } else if (run.flavour_fixed && counts.as_asked == 0) {
    effect.unsupported = fmt::format(
        "the subject checkpoints in the {} flavour and has no way to ask for another", other);
  } else if (!run.flavour_fixed && (counts.other_flavour > 0 || counts.as_asked == 0)) {
    effect.findings.push_back(
        {.kind = Kind::mode_ignored,
         .message = fmt::format(
             "use_reentrant={} was asked for, but the model ran with use_reentrant={}",
             is_reentrant(flavour) ? "True" : "False", is_reentrant(flavour) ? "False" : "True")});
  }
}

}  // namespace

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

Effect judge_effect(TrialCache& trials, const Trial& trial) {
  const Observation& run = trials.run(trial).main();
  const Observation& control = trials.run(control_of(trial)).main();
  const RegionCounts counts = count_regions(trial, run, control);
  Effect effect;
  judge_flavour(trial.mode.checkpoint, run, counts, effect);
  if (trials.run(trial).failure || !effect.unsupported.empty()) return effect;
  const auto ineffective = [&](const std::string& message) {
    effect.findings.push_back({.kind = Kind::ineffective, .message = message});
  };
  if (run.skipped_compile || control.skipped_compile) {
    // The compiler may be what recomputes, so even the lack of a region shows nothing.
    effect.doubt =
        "the subject uses torch.compile, which gradparity runs eagerly; build it without "
        "torch.compile to check the eager model";
  } else if (!counts.recomputed && counts.regions > 0 && !counts.carry_gradient) {
    effect.doubt = "no gradient passes through any checkpointed region";
  } else if (!counts.recomputed) {
    ineffective(counts.regions == 0 ? "checkpointing was switched on, and no region ran"
                                    : "regions ran, and nothing was recomputed");
  } else if (run.matmuls && control.matmuls) {
    judge_compiler(*run.matmuls, *control.matmuls, effect);
  } else if (run.steps.back().memory.held < 0 || control.steps.back().memory.held < 0) {
    effect.doubt =
        "memory could not be counted with this build of torch, so it is unknown whether "
        "checkpointing frees any; torch from pip or conda-forge can be measured";
  } else if (const auto kept = find_kept_memory(trials, trial)) {
    ineffective(kept->message);
  }
  return effect;
}

}  // namespace gradparity
