#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "cases/names.h"

// The axes, with one row for each value. Code outside the hosts reads a row's traits, and names no
// library. The first value of each axis but `checkpoint` is the plain one, which changes nothing.

namespace gradparity {

enum class RunsIn { python, both_hosts };

template <class Enum, class Traits>
struct AxisRow {
  Enum value;
  const char* id;
  RunsIn runs_in;
  Traits traits = {};
  const char* imports = "";  ///< Its Python module, which the warm parent imports.
};

inline constexpr const char* kDeepSpeedAdapter = "gradparity.modes.deepspeed_adapter";

enum class Checkpoint {
  as_configured,
  reentrant,
  non_reentrant,
  selective,
  offload,
  deepspeed,
  deepspeed_offload,
  xla,
  bmtrain
};

struct CheckpointTraits {
  bool reentrant = false;       ///< Each region runs a backward pass of its own.
  bool replaces_torch = false;  ///< It takes the place of a plain call of torch's `checkpoint`.
  bool keeps_results = false;   ///< A selective policy saves some activations on purpose.
  bool offloads = false;        ///< The inputs of each region go to host memory.
  bool empties_inputs = false;  ///< It may leave the caller's input tensors empty.
  bool ignores_switch = false;  ///< It wraps the blocks itself, and the model never learns of it.
  std::string_view library;     ///< The package whose custom Function is this checkpoint.
};

template <>
struct Names<Checkpoint> {
  using enum Checkpoint;
  static constexpr std::string_view what = "checkpoint";
  static constexpr std::string_view defaults = "reentrant,non-reentrant";
  // clang-format off
  static constexpr auto rows = std::to_array<AxisRow<Checkpoint, CheckpointTraits>>({
      {as_configured, "as-configured", RunsIn::both_hosts},
      {reentrant, "reentrant", RunsIn::both_hosts, {.reentrant = true}},
      {non_reentrant, "non-reentrant", RunsIn::both_hosts},
      {selective, "selective", RunsIn::python, {.replaces_torch = true, .keeps_results = true}},
      {offload, "offload", RunsIn::both_hosts, {.replaces_torch = true, .offloads = true}},
      {deepspeed, "deepspeed", RunsIn::python,
       {.reentrant = true, .replaces_torch = true, .empties_inputs = true, .library = "deepspeed"},
       kDeepSpeedAdapter},
      {deepspeed_offload, "deepspeed-offload", RunsIn::python,
       {.reentrant = true, .replaces_torch = true, .offloads = true, .empties_inputs = true,
        .library = "deepspeed"},
       kDeepSpeedAdapter},
      {xla, "xla", RunsIn::python, {.reentrant = true, .replaces_torch = true, .library = "torch_xla"}},
      {bmtrain, "bmtrain", RunsIn::python,
       {.reentrant = true, .replaces_torch = true, .ignores_switch = true, .library = "bmtrain"}},
  });
  // clang-format on
  static constexpr std::array values = ids_of(rows);
};

enum class Precision { fp32, bf16, fp16, bf16_true };

struct PrecisionTraits {
  int autocast_bits = 0;  ///< Significand bits of autocast's dtype; 0 for no autocast.
  int weight_bits = 0;    ///< Those of the dtype that the weights are cast to; 0 if they stay.
  bool scales_loss = false;
  std::string_view dtype;  ///< torch's name for either dtype.
};

template <>
struct Names<Precision> {
  using enum Precision;
  static constexpr std::string_view what = "precision";
  static constexpr std::string_view defaults = "fp32,bf16,fp16";
  static constexpr auto rows = std::to_array<AxisRow<Precision, PrecisionTraits>>({
      {fp32, "fp32", RunsIn::both_hosts},
      {bf16, "bf16", RunsIn::both_hosts, {.autocast_bits = 8, .dtype = "bfloat16"}},
      {fp16,
       "fp16",
       RunsIn::both_hosts,
       {.autocast_bits = 11, .scales_loss = true, .dtype = "float16"}},
      {bf16_true, "bf16-true", RunsIn::python, {.weight_bits = 8, .dtype = "bfloat16"}},
  });
  static constexpr std::array values = ids_of(rows);
};

struct NoTraits {};

enum class Backward { outside, inside, other_thread };

struct BackwardTraits {
  bool inside_autocast = false;
  bool other_thread = false;  ///< On a CPU too, autograd runs on a thread of its own.
};

template <>
struct Names<Backward> {
  using enum Backward;
  static constexpr std::string_view what = "backward";
  static constexpr std::string_view defaults = "outside,inside";
  static constexpr auto rows = std::to_array<AxisRow<Backward, BackwardTraits>>({
      {outside, "outside", RunsIn::both_hosts},
      {inside, "inside", RunsIn::both_hosts, {.inside_autocast = true}},
      {other_thread, "other-thread", RunsIn::python, {.other_thread = true}},
  });
  static constexpr std::array values = ids_of(rows);
};

enum class Tuning { full, lora, lora_opendelta, qlora, freeze_bottom };

template <>
struct Names<Tuning> {
  using enum Tuning;
  static constexpr std::string_view what = "tuning";
  static constexpr std::string_view defaults = "full,lora";
  static constexpr auto rows = std::to_array<AxisRow<Tuning, NoTraits>>({
      {full, "full", RunsIn::both_hosts},
      {lora, "lora", RunsIn::both_hosts, {}, "peft"},
      {lora_opendelta, "lora-opendelta", RunsIn::python, {}, "opendelta"},
      {qlora, "qlora", RunsIn::python, {}, "gradparity.modes.qlora"},
      {freeze_bottom, "freeze-bottom", RunsIn::both_hosts},
  });
  static constexpr std::array values = ids_of(rows);
};

enum class Parallel {
  none,
  ddp,
  ddp_find_unused,
  ddp_static,
  fsdp1,
  fsdp2,
  zero1,
  zero2,
  zero3,
  tp
};

struct ParallelTraits {
  bool finds_unused = false;  ///< Uses find_unused_parameters.
  bool static_graph = false;
  bool sharded = false;  ///< It splits tensors between ranks, and keeps counters on each module.
  int zero_stage = 0;
  bool shares_batches = false;  ///< All ranks work on the same batch, with the same seed.
};

template <>
struct Names<Parallel> {
  using enum Parallel;
  static constexpr std::string_view what = "parallel";
  static constexpr std::string_view defaults = "none,ddp";
  static constexpr auto rows = std::to_array<AxisRow<Parallel, ParallelTraits>>({
      {none, "none", RunsIn::both_hosts},
      {ddp, "ddp", RunsIn::both_hosts},
      {ddp_find_unused, "ddp-find-unused", RunsIn::both_hosts, {.finds_unused = true}},
      {ddp_static, "ddp-static", RunsIn::both_hosts, {.static_graph = true}},
      {fsdp1, "fsdp1", RunsIn::python, {.sharded = true}, "torch.distributed.fsdp"},
      {fsdp2, "fsdp2", RunsIn::python, {.sharded = true}, "torch.distributed.fsdp"},
      {zero1, "zero1", RunsIn::python, {.sharded = true, .zero_stage = 1}, kDeepSpeedAdapter},
      {zero2, "zero2", RunsIn::python, {.sharded = true, .zero_stage = 2}, kDeepSpeedAdapter},
      {zero3, "zero3", RunsIn::python, {.sharded = true, .zero_stage = 3}, kDeepSpeedAdapter},
      {tp,
       "tp",
       RunsIn::python,
       {.sharded = true, .shares_batches = true},
       "torch.distributed.tensor.parallel"},
  });
  static constexpr std::array values = ids_of(rows);
};

enum class Step { single, accumulate, two_forwards };

struct StepTraits {
  int backwards = 1;
  int forwards_per_backward = 1;

  [[nodiscard]] int forwards() const { return backwards * forwards_per_backward; }
};

template <>
struct Names<Step> {
  using enum Step;
  static constexpr std::string_view what = "step";
  static constexpr std::string_view defaults = "single";
  static constexpr auto rows = std::to_array<AxisRow<Step, StepTraits>>({
      {single, "single", RunsIn::both_hosts},
      {accumulate, "accumulate", RunsIn::both_hosts, {.backwards = 2}},
      {two_forwards, "two-forwards", RunsIn::both_hosts, {.forwards_per_backward = 2}},
  });
  static constexpr std::array values = ids_of(rows);
};

enum class Compile { off, blocks, whole };

inline constexpr const char* kCompilerModules = "gradparity.modes.compiler_imports";

template <>
struct Names<Compile> {
  using enum Compile;
  static constexpr std::string_view what = "compile";
  static constexpr std::string_view defaults = "off";
  static constexpr auto rows = std::to_array<AxisRow<Compile, NoTraits>>({
      {off, "off", RunsIn::both_hosts},
      {blocks, "blocks", RunsIn::python, {}, kCompilerModules},
      {whole, "whole", RunsIn::python, {}, kCompilerModules},
  });
  static constexpr std::array values = ids_of(rows);
};

template <class Enum>
constexpr const auto& row_of(Enum value) {
  return Names<Enum>::rows.at(static_cast<size_t>(value));
}

template <class Enum>
constexpr const auto& traits(Enum value) {
  return row_of(value).traits;
}

inline bool has_autocast(Precision precision) { return traits(precision).autocast_bits > 0; }

/// Whether a description of a mode names this value. "compile off" would be untrue of a subject
/// that compiles itself.
inline bool is_named(auto /*value*/) { return true; }
inline bool is_named(Compile value) { return value != Compile::off; }
/// With no autocast there is nothing to be outside of.
inline bool is_named(Precision precision, Backward backward) {
  return has_autocast(precision) || backward != Backward::outside;
}

/// One value of each axis. A case is a subject in a mode.
struct Mode {
  Checkpoint checkpoint = Checkpoint::reentrant;
  Precision precision = Precision::fp32;
  Backward backward = Backward::outside;
  Tuning tuning = Tuning::full;
  Parallel parallel = Parallel::none;
  Step step = Step::single;
  Compile compile = Compile::off;

  auto operator<=>(const Mode&) const = default;
};

/// Calls `visit(member of Mode)` for each axis, in the order above.
template <class Visit>
void each_axis(Visit&& visit) {
  visit(&Mode::checkpoint);
  visit(&Mode::precision);
  visit(&Mode::backward);
  visit(&Mode::tuning);
  visit(&Mode::parallel);
  visit(&Mode::step);
  visit(&Mode::compile);
}

/// One value of a mode, for code that treats all axes alike.
struct AxisValue {
  std::string_view axis;
  std::string_view value;
  RunsIn runs_in = RunsIn::both_hosts;
  std::string_view imports;
  bool only_default = false;  ///< It is the axis's one default, so a command may leave it out.
};
std::vector<AxisValue> axis_values(const Mode& mode);

inline Mode with_checkpoint(Mode mode, Checkpoint checkpoint) {
  mode.checkpoint = checkpoint;
  return mode;
}

inline Mode without_autocast(Mode mode) {
  mode.precision = Precision::fp32;
  if (traits(mode.backward).inside_autocast) mode.backward = Backward::outside;
  return mode;
}

/// The mode without checkpointing and autocast. Modes that agree in this share float64 trials.
inline Mode training_setup(const Mode& mode) { return with_checkpoint(without_autocast(mode), {}); }

/// "reentrant/bf16/outside/lora/none/single"
std::string label(const Mode& mode);

}  // namespace gradparity
