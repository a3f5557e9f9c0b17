#include "engine/effect.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/compiler.h"
#include "engine/structure.h"
#include "engine/trace.h"

namespace gradparity {
namespace {

/// The size of torch's CPU generator state, which any checkpoint may keep for each region.
constexpr int64_t kRandomStateBytes = 5056;

bool any_region(const Observation& run, const auto& matches) {
  return std::ranges::any_of(run.steps, [&](const StepRecord& step) {
    return std::ranges::any_of(step.regions, matches);
  });
}

/// Module calls during backward that belong to no region: a checkpoint made of saved-tensor hooks.
int64_t loose_recomputations(const Observation& run) {
  int64_t count = 0;
  for (const StepRecord& step : run.steps) {
    count += std::ranges::count_if(step.calls,
                                   [](auto& call) { return call.backward && call.span < 0; });
  }
  return count;
}

struct Retention {
  int64_t kept = 0;        ///< By the regions' insides, with checkpointing.
  int64_t would_hold = 0;  ///< By the same, without.
  int64_t outputs = 0;

  /// They keep more than they free, and it is no mere statistic.
  [[nodiscard]] bool holding() const {
    return kept > 0 && 2 * kept > would_hold && 2 * kept >= outputs;
  }
};

Retention retention(const StepRecord& step, const StepRecord& control,
                    const std::vector<int>& regions) {
  Retention sum;
  int64_t bookkeeping = 0;
  for (const int index : regions) {
    const Region& region = step.regions[index];
    bookkeeping += kRandomStateBytes;
    if (region.span < 0) continue;
    const int outer = checkpoint_around(step, step.spans[region.span].parent);
    if (std::ranges::count(regions, outer) > 0) continue;
    // A custom checkpoint does its bookkeeping inside its own forward. DeepSpeed's keeps the CPU's
    // state a second time, as that of its accelerator.
    const int64_t own =
        region.kind == RegionKind::function ? region.input_bytes + 2 * kRandomStateBytes : 0;
    sum.kept += std::max<int64_t>(region.kept_bytes - own, 0);
    sum.outputs += region.output_bytes;
  }
  sum.would_hold = control.held_bytes - (step.held_bytes - sum.kept - bookkeeping);
  return sum;
}

/// Judged on the last step, when tables that are built on first use are no longer new.
Retention last_retention(Lab& lab, Trial trial) {
  // These interventions keep copies of their own.
  trial.restored.clear();
  std::erase(trial.interventions, Intervention::copy_inputs);
  const Run& run = lab.run(trial);
  const Run& control = lab.run(control_of(trial));
  if (run.failure || control.failure) return {};
  const StepRecord& step = run.main().steps.back();
  return retention(step, control.main().steps.back(), switched_regions(step, control.main()));
}

void judge_memory(Lab& lab, Trial trial, Effect& effect) {
  Retention held = last_retention(lab, trial);
  if (held.holding() && trial.mode.checkpoint == Checkpoint::selective) {
    // Its policy keeps the results of matrix products on purpose, and those may be most of all.
    trial.mode.checkpoint = Checkpoint::non_reentrant;
    held = last_retention(lab, trial);
  }
  if (held.holding() && trial.mode.precision != Precision::fp32) {
    // Autocast's cache keeps the casts of weights, and those are no activations.
    held = last_retention(lab, with(trial, Intervention::cast_cache_off));
  }
  // A wrapper gathers parameters inside regions, and those are no activations either.
  if (held.holding() && trial.mode.parallel != Parallel::none) {
    Trial alone = with(trial, Intervention::cast_cache_off);
    alone.mode.parallel = Parallel::none;
    held = last_retention(lab, alone);
  }
  if (held.holding()) {
    effect.findings.push_back(
        {.kind = Kind::ineffective,
         .message = fmt::format("the regions still hold {} of activations, against {} without "
                                "checkpointing",
                                byte_words(held.kept),
                                byte_words(std::max<int64_t>(held.would_hold, 0)))});
  }
}

/// Whether a gradient has to pass through the region.
bool carries_gradient(const Observation& run, const StepRecord& step, const Region& region) {
  if (!region.grad_enabled) return false;
  if (region.fed) return true;
  return std::ranges::any_of(step.calls, [&](const Call& call) {
    if (call.span < 0 || !inside(step, call.span, region.span)) return false;
    return std::ranges::any_of(step.tensors, [&](const Snapshot& one) {
      return one.role == Role::gradient && within(one.name, run.path(call.module));
    });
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

}  // namespace

std::string byte_words(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  return size >= 1e3 ? fmt::format("{:.0f} kB", size / 1e3) : fmt::format("{} B", bytes);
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

Effect judge_effect(Lab& lab, const Trial& trial) {
  const Observation& run = lab.run(trial).main();
  const Observation& control = lab.run(control_of(trial)).main();
  const bool want_reentrant = is_reentrant(trial.mode.checkpoint);
  const bool loose = loose_recomputations(run) > loose_recomputations(control);
  int regions = 0;
  int as_asked = loose && !want_reentrant ? 1 : 0;
  int otherwise = 0;
  bool recomputed = loose;
  bool needed = false;
  bool taken = trial.mode.checkpoint <= Checkpoint::non_reentrant;
  for (const StepRecord& step : run.steps) {
    for (const int index : switched_regions(step, control)) {
      const Region& region = step.regions[index];
      ++regions;
      taken = taken || takes(region, trial.mode.checkpoint);
      // Selective checkpointing and the like may leave nothing to redo in some regions, not all.
      recomputed = recomputed || (region.recomputed && region.made_bytes != 0);
      needed = needed || carries_gradient(run, step, region);
      // A checkpoint that runs whatever the switch says is no answer to the switch.
      const bool unswitched = any_region(control, [&](const Region& other) {
        return other.bypassed && other.site == region.site;
      });
      as_asked += region.reentrant() == want_reentrant ? 1 : 0;
      otherwise += region.reentrant() != want_reentrant && !unswitched ? 1 : 0;
    }
  }

  Effect effect;
  if (!taken && (regions > 0 || loose)) {
    effect.unsupported =
        fmt::format("the subject has a checkpoint of its own, whose place {} cannot take",
                    name(trial.mode.checkpoint));
  } else if (otherwise > 0 || (as_asked == 0 && (regions > 0 || loose))) {
    const char* other = want_reentrant ? "non-reentrant" : "reentrant";
    if (run.flavour_fixed) {
      effect.unsupported = fmt::format(
          "the subject checkpoints in the {} flavour and has no way to ask for another", other);
    } else {
      effect.findings.push_back(
          {.kind = Kind::mode_ignored,
           .message = fmt::format("{} checkpointing was asked for, and {} regions ran",
                                  name(trial.mode.checkpoint), other)});
    }
  }
  if (lab.run(trial).failure) return effect;
  if (recomputed && run.products && control.products) {
    judge_compiler(*run.products, *control.products, effect);
  } else if (recomputed) {
    judge_memory(lab, trial, effect);
  } else if (regions > 0 && !needed) {
    effect.doubt = "no gradient passes through any checkpointed region";
  } else {
    effect.findings.push_back({.kind = Kind::ineffective,
                               .message = regions == 0
                                              ? "checkpointing was switched on, and no region ran"
                                              : "regions ran, and nothing was recomputed"});
  }
  if (run.steps.back().held_bytes < 0) {
    effect.notes.emplace_back("memory could not be counted on this device");
  }
  return effect;
}

}  // namespace gradparity
