#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cases/mode.h"
#include "recording/events.h"
#include "recording/thresholds.h"

namespace gradparity {

/// One thing that a host can change about a trial, to see whether the verdict flips.
enum class Intervention {
  inputs_require_grad,  ///< Make an input of each reentrant region require grad.
  force_flavour,        ///< Regions get the mode's use_reentrant, whatever the subject passes.
  bypass,               ///< Checkpointing is enabled, but each region is a plain call.
  wrap_blocks,          ///< Wrap the blocks, although the subject has an enable method.
  copy_inputs,          ///< Each region keeps, and works on, copies of its inputs.
  copy_outputs,         ///< The caller of each region gets copies of its results.
  grad_in_forward,      ///< The forward of a reentrant region runs with gradients enabled.
  no_early_stop,
  no_selective_policy,     ///< A selective region keeps nothing, whatever its policy says.
  no_recomputed_backward,  ///< A region's own call of backward is skipped in its recomputation.
  // These change the control too.
  cast_cache_off,
  kv_cache_off,
  no_saved_tensor_hooks,  ///< Apart from those of torch's checkpoint.
  no_gradient_hooks,      ///< On parameters.
  eager,                  ///< Code under torch.compile runs as it is written.
  aot_eager,              ///< It is compiled with that backend, whatever it asks for.
  eager_random,           ///< Compiled graphs draw the random numbers that eager mode would.
  same_path  ///< The control has checkpointing enabled as well, with each region a plain call.
};

template <>
struct Names<Intervention> {
  static constexpr std::string_view what = "intervention";
  static constexpr std::array values{"inputs-require-grad",
                                     "force-flavour",
                                     "bypass",
                                     "wrap-blocks",
                                     "copy-inputs",
                                     "copy-outputs",
                                     "grad-in-forward",
                                     "no-early-stop",
                                     "no-selective-policy",
                                     "no-recomputed-backward",
                                     "cast-cache-off",
                                     "kv-cache-off",
                                     "no-saved-tensor-hooks",
                                     "no-gradient-hooks",
                                     "eager",
                                     "aot-eager",
                                     "eager-random",
                                     "same-path"};
};

/// `outputs` records each operator's results. `full` adds its inputs and the external state.
enum class Tracing { off, outputs, full };

template <>
struct Names<Tracing> {
  static constexpr std::string_view what = "tracing";
  static constexpr std::array values{"off", "outputs", "full"};
};

/// How a control turns off the checkpointing that its subject arrives with. Beside all this, it
/// makes each of torch's regions a plain call.
struct Disabling {
  bool switch_off = false;                 ///< Call the library's method that turns it off.
  std::vector<std::string> cleared_flags;  ///< Some of SubjectFacts::flags.
  /// Custom Functions whose forward runs as ordinary code, with a graph.
  std::vector<std::string> inlined_functions;
  /// In those, `no_grad` is ignored in the code that they call too, as reversible layers need.
  bool ignore_inner_no_grad = false;
  bool saved_tensor_hooks_off = false;
  /// Functions that use autograd in their backward and are no checkpoints, so they stay.
  std::vector<std::string> custom_gradients;
  bool switch_stays_on = false;  ///< So the control still takes the model's checkpointing path.
  bool offload_saved_tensors = false;  ///< For a model that does not fit without checkpointing.

  auto operator<=>(const Disabling&) const = default;
  void serialize(auto& archive) {
    archive(switch_off, cleared_flags, inlined_functions, ignore_inner_no_grad,
            saved_tensor_hooks_off, custom_gradients, switch_stays_on, offload_saved_tensors);
  }
};

/// The parts of a model that the engine has picked for a mode, by name.
struct Layout {
  std::vector<std::string> blocks;   ///< What distributed wrappers shard by.
  std::vector<std::string> wrapped;  ///< What to checkpoint if there is no enable method.
  std::vector<std::string> adapted;  ///< The modules that get LoRA adapters.
  std::vector<std::string> frozen;   ///< The parameters that freeze-bottom freezes.
  std::vector<std::string>
      leaves;  ///< What else training reaches, such as a loss module's weights.
  Disabling disabling;
  bool needs_enabling = true;        ///< As in Configuration.
  std::vector<Site> own_regions;     ///< Where the subject checkpoints as it arrives.
  bool ranks_share_batches = false;  ///< As in SubjectFacts.

  auto operator<=>(const Layout&) const = default;
  void serialize(auto& archive) {
    archive(blocks, wrapped, adapted, frozen, leaves, disabling, needs_enabling, own_regions,
            ranks_share_batches);
  }
};

/// One run of a subject from a fresh start: one side of a case, or of an experiment on it.
struct Trial {
  Mode mode;
  bool checkpointing = false;
  bool runs_port = false;  ///< For `gradparity port`: the port, and not its reference.
  bool survey = false;     ///< The host records SubjectFacts.
  bool describes = false;  ///< The host records SubjectCode, and need not run a step.
  int steps = thresholds::kFewestSteps;
  double loss_scale = 1;
  int batch_cycle = 0;  ///< Above zero, only the subject's first so many batches are used, in turn.
  bool move_weights = true;  ///< Between steps.
  /// The weights have the precision's dtype, and there is no autocast. A DeepSpeed config may ask
  /// for that, and experiments in one process must keep it, or they would meet other faults.
  bool cast_weights = false;
  bool float64 = false;
  /// Above zero, the loss is scaled by a factor that is no power of two and the gradients are
  /// scaled back. That changes every rounding of the backward pass, and nothing else.
  int jitter = 0;
  double weight_jitter = 0;  ///< Perturb each weight at random by about this share.
  int weight_jitter_seed = 0;
  /// On a GPU, operators with no deterministic form may run. Otherwise they raise, and in return
  /// flash attention and others take their deterministic form too.
  bool warn_only = false;
  int repeat = 0;  ///< Tells apart trials that are otherwise the same.
  Tracing tracing = Tracing::off;
  bool traces_gradients = false;
  std::vector<Intervention> interventions;
  std::string remedy_code;  ///< Python that runs once checkpointing is on, with `model` defined.
  std::vector<std::string> remedy_globals;  ///< What it assigns to, which the host puts back.
  /// Modules that the subject recomputes with no checkpoint function. External state is watched
  /// and restored around their calls as it is around regions.
  std::vector<int> repeated_modules;
  int only_region = -1;  ///< If set, every region but this one is a plain call.
  /// External state that is restored for recomputation, and put back after it.
  std::vector<std::string> restored;
  std::vector<std::string> watched;  ///< External state whose writes are recorded with their line.
  /// State that is put back as it was before the first step, after each step. A host that cannot do
  /// that ends the trial as unsupported.
  std::vector<std::string> reset_between_steps;
  Layout layout;

  [[nodiscard]] bool has(Intervention intervention) const {
    return std::ranges::contains(interventions, intervention);
  }
  /// Factors between 1/2 and 1 that stay well apart, and so cannot overflow what did not before.
  [[nodiscard]] double jitter_factor() const;
  /// The checkpointing that the subject arrives with is turned off, as `layout.disabling` says.
  [[nodiscard]] bool disables() const { return !checkpointing || has(Intervention::wrap_blocks); }
  /// The subject's enable method is called, or its blocks are wrapped if it has none.
  [[nodiscard]] bool enables() const {
    return !disables() && layout.needs_enabling && mode.checkpoint != Checkpoint::as_configured;
  }
  /// Regions get the mode's `use_reentrant`, and keep their other options.
  [[nodiscard]] bool forces_flavour() const {
    return checkpointing && mode.checkpoint != Checkpoint::as_configured &&
           (!layout.needs_enabling || has(Intervention::force_flavour));
  }
  /// Whether torch.compile does its work. What has to watch or change each operator runs eagerly.
  [[nodiscard]] bool may_compile() const {
    return !survey && !describes && !float64 && tracing == Tracing::off && watched.empty() &&
           !has(Intervention::eager);
  }
  /// Every rank gets the same batches and seed. A survey cannot know yet whether they must.
  [[nodiscard]] bool shares_batches() const {
    return survey || layout.ranks_share_batches || traits(mode.parallel).shares_batches;
  }
  /// Whether a region is a plain call, by its place among those of its pass.
  [[nodiscard]] bool bypasses(int region) const {
    return bypasses_all() || (only_region >= 0 && only_region != region);
  }
  [[nodiscard]] bool bypasses_all() const { return !checkpointing || has(Intervention::bypass); }

  auto operator<=>(const Trial&) const = default;
  void serialize(auto& archive) {
    each_axis([&](auto axis) { archive(mode.*axis); });
    archive(checkpointing, survey, steps, loss_scale, batch_cycle, move_weights, cast_weights,
            float64, jitter, weight_jitter, weight_jitter_seed, repeat, tracing, interventions,
            only_region, restored, watched, reset_between_steps, layout, describes,
            traces_gradients, remedy_code, remedy_globals, repeated_modules, warn_only, runs_port);
  }
};

/// The same trial with checkpointing off. Whatever concerns regions alone is reset, so that one
/// control serves every variant and every such intervention.
Trial control_of(Trial trial);

/// The same trial with no autocast and no loss scaling.
Trial in_fp32(Trial trial);

/// The same trial with nothing compiled.
Trial in_eager_mode(Trial trial);

Trial with(Trial trial, Intervention intervention);

}  // namespace gradparity
