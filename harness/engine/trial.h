#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cases/mode.h"

namespace gradparity {

/// One thing that a host can change about a trial, to see whether the verdict flips.
enum class Intervention {
  inputs_require_grad,  ///< A reentrant region with no such input gets one.
  force_flavour,        ///< Regions take the mode's flavour, whatever the subject passes.
  bypass,               ///< The switch is on, but each region is a plain call.
  wrap_blocks,          ///< The blocks are wrapped although the subject has a switch.
  copy_inputs,          ///< Each region keeps, and works on, copies of its inputs.
  no_early_stop,
  cast_cache_off,
  kv_cache_off
};

template <>
struct Names<Intervention> {
  static constexpr std::string_view what = "intervention";
  static constexpr std::array values{"inputs-require-grad", "force-flavour", "bypass",
                                     "wrap-blocks",         "copy-inputs",   "no-early-stop",
                                     "cast-cache-off",      "kv-cache-off"};
};

/// `outputs` records what each operator returns. `full` adds its inputs, and the state around
/// each region.
enum class Tracing { off, outputs, full };

template <>
struct Names<Tracing> {
  static constexpr std::string_view what = "tracing";
  static constexpr std::array values{"off", "outputs", "full"};
};

/// The parts of a model that the engine has picked for a mode, by name.
struct Layout {
  std::vector<std::string> blocks;   ///< What distributed wrappers shard by.
  std::vector<std::string> wrapped;  ///< What to checkpoint if the subject has no switch.
  std::vector<std::string> adapted;  ///< The modules that get LoRA adapters.
  std::vector<std::string> frozen;   ///< The parameters that freeze-bottom freezes.

  auto operator<=>(const Layout&) const = default;
  void serialize(auto& archive) { archive(blocks, wrapped, adapted, frozen); }
};

/// One run of a subject from a fresh start: one side of a case, or of an experiment on it.
struct Trial {
  Mode mode;
  bool checkpointing = false;
  int steps = 2;
  double loss_scale = 1;
  bool repeat_batch = false;  ///< Every pass gets the subject's first batch.
  /// The weights have the precision's type, and there is no autocast. A DeepSpeed config asks for
  /// that, and experiments in one process must keep it, or they would meet other faults.
  bool cast_weights = false;
  bool float64 = false;
  /// Above zero, the loss is scaled by a factor that is no power of two and the gradients are
  /// scaled back. That changes every rounding of the backward pass, and nothing else.
  int jitter = 0;
  double weight_jitter = 0;  ///< Each weight is moved at random by up to this share of itself.
  int repeat = 0;            ///< Tells apart trials that are otherwise the same.
  Tracing tracing = Tracing::off;
  std::vector<Intervention> interventions;
  int only_region = -1;  ///< Each other region of a step is a plain call.
  /// Slots that recomputation sees as the forward did, and leaves as it found them.
  std::vector<std::string> restored;
  std::vector<std::string> watched;  ///< Slots whose writes are recorded with their line.
  Layout layout;

  [[nodiscard]] bool has(Intervention one) const {
    return std::ranges::count(interventions, one) > 0;
  }
  auto operator<=>(const Trial&) const = default;
  void serialize(auto& archive) {
    each_axis([&](auto axis) { archive(mode.*axis); });
    archive(checkpointing, steps, loss_scale, repeat_batch, cast_weights, float64, jitter,
            weight_jitter, repeat, tracing, interventions, only_region, restored, watched, layout);
  }
};

/// The same trial with checkpointing off. Whatever concerns regions alone is reset, so that one
/// control serves every flavour and every such intervention.
Trial control_of(Trial trial);

/// The same trial with no autocast and no loss scaling.
Trial in_fp32(Trial trial);

Trial with(Trial trial, Intervention intervention);

}  // namespace gradparity
