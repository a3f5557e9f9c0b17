#pragma once

#include <dlpack/dlpack.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "recording/events.h"

namespace gradparity {

/// `state` is the floating values of something that is no parameter or buffer, such as an attribute
/// or a global. `discrete_state` is its integers, with a hash for each text and generator. Both,
/// like a `weight`, are recorded only if the steps changed them.
enum class Role { loss, gradient, buffer, weight, state, discrete_state };

template <>
struct Names<Role> {
  static constexpr std::string_view what = "role";
  static constexpr std::array values{"loss",   "gradient", "buffer",
                                     "weight", "state",    "discrete-state"};
};

/// Whether it is anything that a step leaves behind, other than a loss or a gradient.
inline bool is_state(Role role) { return role != Role::loss && role != Role::gradient; }

/// A packed copy of a tensor. A gradient that is None is not `present`.
struct Snapshot {
  Role role = Role::loss;
  std::string name;
  bool present = false;
  DLDataType type{};
  std::vector<int64_t> shape;
  std::string bytes;  ///< Empty if they are in the spill file.
  uint64_t fingerprint = 0;
  double norm = 0;  ///< Of its finite elements.
  int64_t non_finite = 0;
  int64_t offset = -1;  ///< In the spill file.
  std::shared_ptr<const char> stored;
  bool is_activation = false;  ///< State whose tensors all belong to a step's autograd graph.
  bool is_new = false;         ///< It was absent or empty before the first step.
  std::string text;  ///< For state: a few words on its value, such as "6" or "a list of 4".
  /// A global of a training script that no backward changed, such as its loop's timer or last loss.
  bool is_loop_variable = false;

  [[nodiscard]] bool floating() const { return type.code == kDLFloat || type.code == kDLBfloat; }
  /// Valid while this snapshot is neither changed nor moved.
  [[nodiscard]] DLTensor view() const {
    DLTensor tensor{const_cast<char*>(stored ? stored.get() : bytes.data()), {kDLCPU, 0}};
    tensor.ndim = static_cast<int>(shape.size());
    tensor.dtype = type;
    tensor.shape = const_cast<int64_t*>(shape.data());
    return tensor;
  }
  void serialize(auto& archive) {
    archive(role, name, present, type.code, type.bits, type.lanes, shape, bytes, fingerprint, norm,
            non_finite, offset, is_activation, is_new, text, is_loop_variable);
  }
};

/// Bytes of the tensors that one pass made.
struct PassMemory {
  int64_t held = -1;          ///< Alive when backward starts; -1 if memory could not be counted.
  int64_t random_states = 0;  ///< Of those, the blocks with the size of a generator's state.
  int64_t peak = 0;
  int64_t left = 0;  ///< Alive once the pass is over and its graph is gone, gradients included.
  /// The most that earlier recomputations still had alive when another one began.
  int64_t stale = 0;
  int recomputations = 0;  ///< Outermost ones.
  int first_region = 0;    ///< The pass made the step's regions from this one up to `end_region`.
  int end_region = 0;
  /// In a full trace: the storages that make up `held`, by address, and those of the batch.
  std::map<uint64_t, int64_t> held_storages;
  std::vector<uint64_t> batch_storages;
  /// A training script does not say which tensors are its batch. So its buffers are named instead.
  std::vector<uint64_t> buffer_storages;

  void serialize(auto& archive) {
    archive(held, random_states, peak, left, stale, recomputations, first_region, end_region,
            held_storages, batch_storages, buffer_storages);
  }
};

/// One run of a graph that torch.compile made.
struct GraphRun {
  int graph = 0;  ///< Tells apart the graphs of one trial.
  Site site;      ///< Of the function that it was made from.
  std::string backend;
  int regions = 0;          ///< The checkpoints inside it, for which no Python runs.
  bool has_budget = false;  ///< A memory budget asks the compiler to recompute.
  int span = -1;
  int pass = 0;

  [[nodiscard]] bool recomputes() const { return regions > 0 || has_budget; }
  void serialize(auto& archive) { archive(graph, site, backend, regions, has_budget, span, pass); }
};

struct StepRecord {
  bool complete = false;
  std::vector<Snapshot> tensors;
  std::vector<Region> regions;
  std::vector<Span> spans;
  std::vector<Call> calls;
  std::vector<PassMemory> passes;  ///< Those whose backward has ended.
  /// By parameter, the span around each accumulation of its gradient in the last backward.
  std::map<std::string, std::vector<int>> accumulations;
  /// Where the subject itself asked for the gradients of chosen tensors.
  std::vector<Site> partial_backwards;
  std::vector<Op> ops;
  std::vector<Change> changes;
  std::vector<RetainedTensor> retained;
  std::vector<Write> writes;
  std::vector<FeatureUse> features;
  std::vector<GraphRun> graphs;

  void serialize(auto& archive) {
    archive(complete, tensors, regions, spans, calls, passes, accumulations, partial_backwards, ops,
            changes, retained, writes, features, graphs);
  }
};

/// A `list` only holds its children; a `sequence` calls them in turn. A `head` is a linear layer
/// that is the model's output embedding.
/// `custom_linear` derives from a linear layer and has a forward of its own.
enum class ModuleKind { other, list, sequence, linear, custom_linear, convolution, head };

template <>
struct Names<ModuleKind> {
  static constexpr std::string_view what = "kind of module";
  static constexpr std::array values{"other",         "list",        "sequence", "linear",
                                     "custom-linear", "convolution", "head"};
};

struct ModuleInfo {
  std::string path;  ///< Empty for the root, which comes first. Parents come before children.
  std::string type;
  ModuleKind kind = ModuleKind::other;

  bool operator==(const ModuleInfo&) const = default;
  void serialize(auto& archive) { archive(path, type, kind); }
};

/// The bits in the significand of a floating dtype, the implicit one included; 0 for any other.
inline int significand_bits(DLDataType dtype) {
  if (dtype.code == kDLBfloat) return 8;
  if (dtype.code != kDLFloat) return 0;
  return dtype.bits == 16 ? 11 : dtype.bits == 32 ? 24 : 53;
}

struct ParameterInfo {
  std::string name;
  int64_t elements = 0;
  int bits = 32;  ///< Significand bits of its dtype: 8, 11, 24 or 53. Zero for integers.

  void serialize(auto& archive) { archive(name, elements, bits); }
};

/// `needs_ranks`: the subject wants a process group, so it has to be built on each rank.
/// `still_compiling`: the time limit came while torch.compile was at work, so nothing is known.
/// The last three are not the subject's fault. `out_of_resources`: the disk or the GPU is full.
/// `killed`: a signal from outside ended it. `internal`: gradparity's own code failed.
enum class FailureKind {
  raised,
  died,
  hung,
  unsupported,
  bad_subject,
  needs_ranks,
  still_compiling,
  out_of_resources,
  killed,
  internal
};

template <>
struct Names<FailureKind> {
  static constexpr std::string_view what = "kind of failure";
  static constexpr std::array values{
      "raised",          "died",    "hung",   "unsupported", "bad-subject", "needs-ranks",
      "still-compiling", "no-room", "killed", "internal"};
};

/// Whether the subject's own code ended the trial.
inline bool is_subjects_fault(FailureKind kind) {
  return kind == FailureKind::raised || kind == FailureKind::died || kind == FailureKind::hung;
}

/// Why a trial did not finish.
struct Failure {
  FailureKind kind = FailureKind::raised;
  std::string message;
  std::string traceback;
  Site site;
  int rank = 0;
  int step = -1;  ///< -1 while the model is set up, or if unknown.
  bool backward = false;
  int module = -1;
  int span = -1;
  bool between_passes = false;  ///< A training script's own code runs there.

  void serialize(auto& archive) {
    archive(kind, message, traceback, site, rank, step, backward, module, span, between_passes);
  }
};

/// The matmuls in one pass, on a device whose compiler takes the pass as a whole.
struct MatmulCounts {
  int64_t traced = 0;
  int64_t optimised = 0;

  void serialize(auto& archive) { archive(traced, optimised); }
};

/// What a host can tell about a subject by looking at it. Only a survey records these.
struct SubjectFacts {
  bool has_switch = false;    ///< A method or a function that turns checkpointing on.
  bool switch_is_on = false;  ///< As the model itself reports.
  /// The user supplied the enable method, or gradparity built the model, so it should be called.
  bool switch_is_wanted = false;
  bool switch_cannot_be_turned_off = false;  ///< The host sees no flag, and has no method to call.
  bool has_peft = false;
  bool has_frozen_parameters = false;
  std::vector<std::string> flags;  ///< Changes to flags that may turn checkpointing off.
  int batches = 0;                 ///< Those that the user gave; 0 if gradparity makes them all.
  bool more_batches = false;       ///< The user's source has more than those.
  bool is_pipeline_stage = false;  ///< Other ranks run other layers of the model.
  bool finds_unused = false;       ///< A wrapper of its own searches for unused parameters.
  bool makes_process_group = false;
  bool ranks_share_batches = false;  ///< Its own sharding splits layers, and not the data alone.
  std::string config;                ///< As in ModelResult.

  void serialize(auto& archive) {
    archive(has_switch, switch_is_on, switch_is_wanted, switch_cannot_be_turned_off, has_peft,
            has_frozen_parameters, flags, batches, more_batches, is_pipeline_stage, finds_unused,
            makes_process_group, ranks_share_batches, config);
  }
};

/// Python source, from which remedies and scripts are put together. Each part is empty if the
/// subject has no such thing.
struct SubjectCode {
  /// The body of a function that gives the model, its batches, `loss` and `enable_checkpointing`.
  std::string build;
  std::string enable_reentrant;  ///< These three work on `model`.
  std::string enable_non_reentrant;
  std::string disable;          ///< Turns off the checkpointing that it arrives with.
  std::string tensor_parallel;  ///< Splits `model` over `mesh`.

  [[nodiscard]] const std::string& enable(bool reentrant) const {
    return reentrant ? enable_reentrant : enable_non_reentrant;
  }
  void serialize(auto& archive) {
    archive(build, enable_reentrant, enable_non_reentrant, disable, tensor_parallel);
  }
};

/// What one rank recorded in one trial.
struct Observation {
  std::vector<ModuleInfo> modules;
  std::vector<ParameterInfo> parameters;
  StepRecord setup;  ///< The changes and writes that the enable method made.
  std::vector<StepRecord> steps;
  bool flavour_fixed = false;        ///< The subject has no way to set use_reentrant.
  bool calls_compiled_code = false;  ///< Code under torch.compile, whether or not it ran eagerly.
  bool is_compiled = false;          ///< torch.compile did its work on that code.
  bool has_memory_budget = false;    ///< One below 1 was set as that code was called.
  /// If the subject picks its own precision: the fewest significand bits of any module's output.
  int output_bits = 0;
  std::string program;                     ///< Of a training command: the script that trained.
  std::vector<std::string> never_stepped;  ///< Its parameters whose optimizer has not stepped.
  SubjectFacts facts;
  std::optional<SubjectCode> code;  ///< If the trial asks for it, and the host runs Python.
  /// In a full trace, by Value::id: parameters, buffers and tensors in state that has changed.
  std::map<uint64_t, std::string> tensor_names;
  std::vector<std::string> notes;
  std::optional<MatmulCounts> matmuls;  ///< Of the first pass.
  std::optional<Failure> failure;
  std::vector<std::string> sources;  ///< In a survey: the user's files that have been read.
  bool can_run_again = false;        ///< As Host::unload says.

  [[nodiscard]] std::string path(int module) const {
    return module < 0 ? "" : modules.at(module).path;
  }
  void serialize(auto& archive) {
    archive(modules, parameters, setup, steps, flavour_fixed, calls_compiled_code, is_compiled,
            has_memory_budget, output_bits, program, never_stepped, facts, code, tensor_names,
            notes, matmuls, failure, sources, can_run_again);
  }
};

/// A finished trial. There is an observation for each rank, empty if the rank sent none.
struct Run {
  std::vector<Observation> ranks;
  std::optional<Failure> failure;  ///< The first, on any rank.
  std::string output;

  int main_rank = 0;

  /// The rank that failed, or else the one that is being diagnosed.
  [[nodiscard]] const Observation& main() const {
    return ranks.at(failure ? failure->rank : main_rank);
  }
  void serialize(auto& archive) { archive(ranks, failure, output, main_rank); }
};

/// The innermost checkpoint whose forward holds `span`, or -1.
inline int checkpoint_around(const StepRecord& step, int span) {
  for (; span >= 0; span = step.spans[span].parent) {
    const int region = step.spans[span].region;
    if (step.regions[region].is_checkpoint()) return region;
  }
  return -1;
}

/// Whether a checkpoint holds `span`, or would if it had not been made a plain call.
inline bool is_in_region(const StepRecord& step, int span) {
  for (; span >= 0; span = step.spans[span].parent) {
    const Region& region = step.regions[step.spans[span].region];
    if (region.is_checkpoint() || region.bypassed) return true;
  }
  return false;
}

}  // namespace gradparity
