#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cases/names.h"

// What a host records while a step runs. Modules, regions, spans and operators refer to each other
// by their index, and -1 stands for none.

namespace gradparity {

struct Site {
  std::string file;
  int line = 0;

  auto operator<=>(const Site&) const = default;
  void serialize(auto& archive) { archive(file, line); }
};

/// A tensor as an operator or a region saw it.
struct Value {
  uint64_t id = 0;  ///< The same for as long as the tensor lives.
  uint64_t storage = 0;
  uint64_t fingerprint = 0;
  std::string type;  ///< Such as "bfloat16".
  bool requires_grad = false;
  bool parameter = false;

  [[nodiscard]] bool floating() const { return type.find("float") != std::string::npos; }
  void serialize(auto& archive) {
    archive(id, storage, fingerprint, type, requires_grad, parameter);
  }
};

/// One outermost operator.
struct Op {
  std::string name;
  Site site;
  std::string arguments;  ///< Its non-tensor arguments.
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<int> edited;  ///< The inputs that it changed in place.
  bool grad_enabled = true;
  /// In a full trace, a hash of the default generators before it if it drew from them; else 0.
  uint64_t random_state = 0;
  int module = -1;
  int span = -1;
  bool backward = false;
  /// If the trial traces gradients: the norm of that of its first result, or -1 if none came.
  double gradient_norm = -1;

  void serialize(auto& archive) {
    archive(name, site, arguments, inputs, outputs, edited, grad_enabled, random_state, module,
            span, backward, gradient_norm);
  }
};

/// `function` is any custom autograd Function. It is a checkpoint if its backward recomputes.
enum class RegionKind { reentrant, non_reentrant, function };

template <>
struct Names<RegionKind> {
  static constexpr std::string_view what = "kind of region";
  static constexpr std::array values{"reentrant", "non-reentrant", "function"};
};

/// The gradient that came back to a region's outputs. They are `untracked` if none has a graph.
enum class OutputGradient { untracked, unreached, zero, nonzero };

template <>
struct Names<OutputGradient> {
  static constexpr std::string_view what = "output gradient";
  static constexpr std::array values{"untracked", "unreached", "zero", "nonzero"};
};

struct Region {
  RegionKind kind = RegionKind::function;
  std::string function;  ///< The name of a custom Function.
  Site site;
  bool bypassed = false;  ///< It ran as a plain call.
  bool grad_enabled = true;
  bool any_input_requires_grad = false;  ///< One of its direct inputs requires a gradient.
  int64_t input_bytes = 0;
  bool handed_code = false;  ///< A custom Function with a module or a function among its arguments.
  std::vector<Value> inputs;  ///< Direct inputs and results, in a full trace.
  std::vector<Value> outputs;

  int module = -1;
  int span = -1;             ///< Its forward.
  bool in_backward = false;  ///< Made by the recomputation of a region around it.
  bool recomputed = false;
  OutputGradient output_gradient = OutputGradient::untracked;
  int64_t made_bytes = 0;    ///< Allocated by its forward.
  int64_t output_bytes = 0;  ///< Of those, its results.
  int64_t kept_bytes = 0;    ///< Of the rest, what is still alive when backward starts.

  std::string library;  ///< The top-level package that defines a custom Function.
  /// In a full trace: Python source for the variable that holds the checkpoint function, such as
  /// `sys.modules["net"].checkpoint`. `module.NAME` stands for an attribute of the model's modules.
  /// Empty if there is none, as for torch's composable checkpoint. Several have a line each.
  std::string variable;

  [[nodiscard]] bool is_checkpoint() const {
    return kind == RegionKind::function ? recomputed : !bypassed;
  }
  [[nodiscard]] bool reentrant() const { return kind != RegionKind::non_reentrant; }
  void serialize(auto& archive) {
    archive(kind, function, site, bypassed, grad_enabled, any_input_requires_grad, input_bytes,
            handed_code, inputs, outputs, module, span, in_backward, recomputed, output_gradient,
            made_bytes, output_bytes, kept_bytes, library, variable);
  }
};

/// One run of a region's code: its forward, or else its recomputation or custom backward.
struct Span {
  int region = -1;
  bool is_recompute = false;
  bool stopped_early = false;
  int parent = -1;
  int first_op = 0;
  int end_op = 0;
  uint64_t result = 0;        ///< A hash of the tensors that it returned, or 0 if that is unknown.
  std::vector<Value> inputs;  ///< In a full trace, the tensors that the region's function got.

  void serialize(auto& archive) {
    archive(region, is_recompute, stopped_early, parent, first_op, end_op, result, inputs);
  }
};

struct Call {
  int module = -1;
  int span = -1;
  bool backward = false;
  int first_op = 0;
  Site site;  ///< In a full trace.

  void serialize(auto& archive) { archive(module, span, backward, first_op, site); }
};

/// A feature of torch that bears on checkpointing, and that operators alone do not show.
enum class Feature {
  saved_tensor_hooks,
  gradient_hook,
  func_transform,
  context_fn,
  rng_not_preserved,  ///< A line of the user's that passes preserve_rng_state, and not as True.
  memory_budget,
  other_thread  ///< A region is recomputed on another thread than the one that made it.
};

template <>
struct Names<Feature> {
  static constexpr std::string_view what = "feature";
  static constexpr std::array values{"saved-tensor-hooks", "gradient-hook",     "func-transform",
                                     "context-fn",         "rng-not-preserved", "memory-budget",
                                     "other-thread"};
};

struct FeatureUse {
  Feature feature = Feature::saved_tensor_hooks;
  Site site;
  std::string parameter;  ///< The one that has the gradient hook.
  int module = -1;
  int span = -1;

  void serialize(auto& archive) { archive(feature, site, parameter, module, span); }
};

/// Where a piece of external state is stored.
enum class StateKind {
  attribute,
  buffer,
  parameter,
  keyword,
  closure,
  container,
  cache,
  global,
  generator,
  autocast,
  ctx
};

template <>
struct Names<StateKind> {
  static constexpr std::string_view what = "kind of state";
  static constexpr std::array values{"attribute", "buffer",    "parameter", "keyword",
                                     "closure",   "container", "cache",     "global",
                                     "generator", "autocast",  "ctx"};
};

/// State that a region can read and autograd does not track, such as `blocks.1.active`.
struct ExternalState {
  std::string name;
  StateKind kind = StateKind::attribute;
  int module = -1;
  /// Python source for a pair of its getter and setter, in the terms of remedies.py.in. Empty if
  /// there is none.
  std::string accessors;

  void serialize(auto& archive) { archive(name, kind, module, accessors); }
};

/// `between` is from the start of a region's forward to the start of its recomputation.
enum class Moment { switching, forward, between, recomputation };

template <>
struct Names<Moment> {
  static constexpr std::string_view what = "moment";
  static constexpr std::array values{"switching", "forward", "between", "recomputation"};
};

struct Change {
  ExternalState state;
  int region = -1;  ///< -1 for the enable method, and for one of Trial's `repeated_modules`.
  Moment moment = Moment::forward;
  std::string before;
  std::string after;
  bool in_place = false;  ///< The same object, with other contents.

  void serialize(auto& archive) { archive(state, region, moment, before, after, in_place); }
};

/// External state held this tensor at the entry or exit of the region.
struct RetainedTensor {
  ExternalState state;
  int region = -1;
  uint64_t tensor = 0;
  int64_t bytes = 0;
  Site site;  ///< The line that stored it, where known.

  void serialize(auto& archive) { archive(state, region, tensor, bytes, site); }
};

/// A line of code changed watched state.
struct Write {
  std::string state;
  Site site;
  std::string value;
  int module = -1;
  int span = -1;
  bool backward = false;
  int regions = 0;  ///< Regions begun before the write.

  void serialize(auto& archive) { archive(state, site, value, module, span, backward, regions); }
};

}  // namespace gradparity
