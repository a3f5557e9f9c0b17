#pragma once

#include <dlpack/dlpack.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/events.h"

namespace gradparity {

/// A `weight` is recorded only if a step changed it.
enum class Role { loss, gradient, buffer, weight };

template <>
struct Names<Role> {
  static constexpr std::string_view what = "role";
  static constexpr std::array values{"loss", "gradient", "buffer", "weight"};
};

/// A packed copy of a tensor. A gradient that is None is not `present`.
struct Snapshot {
  Role role = Role::loss;
  std::string name;
  bool present = false;
  DLDataType type{};
  std::vector<int64_t> shape;
  std::string bytes;  ///< Empty if they are in the vault.
  uint64_t fingerprint = 0;
  double norm = 0;  ///< Of its finite elements.
  int64_t non_finite = 0;
  int64_t offset = -1;  ///< In the vault.
  std::shared_ptr<const char> stored;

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
            non_finite, offset);
  }
};

struct StepRecord {
  bool complete = false;
  std::vector<Snapshot> tensors;
  std::vector<Region> regions;
  std::vector<Span> spans;
  std::vector<Call> calls;
  /// Bytes that the last forward left alive; -1 if they could not be counted.
  int64_t held_bytes = -1;
  /// By parameter, the span around each accumulation of its gradient in the last backward.
  std::map<std::string, std::vector<int>> accumulations;
  /// Where the subject itself asked for the gradients of chosen tensors.
  std::vector<Site> partial_backwards;
  /// A hash of the generators, and of the modules' plain attributes that the steps have changed.
  uint64_t loose_state = 0;
  std::vector<Op> ops;
  std::vector<Change> changes;
  std::vector<Holding> holdings;
  std::vector<Write> writes;

  void serialize(auto& archive) {
    archive(complete, tensors, regions, spans, calls, held_bytes, accumulations, partial_backwards,
            loose_state, ops, changes, holdings, writes);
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

  void serialize(auto& archive) { archive(path, type, kind); }
};

struct ParameterInfo {
  std::string name;
  int64_t elements = 0;
  int bits = 32;  ///< Of its floating type's significand: 8, 11, 24 or 53. Zero for integers.

  void serialize(auto& archive) { archive(name, elements, bits); }
};

/// `no_room` is no fault of the subject: what it gave could not be kept.
enum class Ending { raised, died, hung, unsupported, bad_subject, no_room };

template <>
struct Names<Ending> {
  static constexpr std::string_view what = "ending";
  static constexpr std::array values{"raised",      "died",        "hung",
                                     "unsupported", "bad-subject", "no-room"};
};

/// Why a trial did not finish.
struct Failure {
  Ending ending = Ending::raised;
  std::string message;
  std::string traceback;
  Site site;
  int rank = 0;
  int step = -1;  ///< -1 while the model is set up, or if unknown.
  bool backward = false;
  int module = -1;
  int span = -1;

  void serialize(auto& archive) {
    archive(ending, message, traceback, site, rank, step, backward, module, span);
  }
};

/// The matrix products in one pass, on a device whose compiler takes the pass as a whole.
struct Products {
  int64_t traced = 0;
  int64_t optimised = 0;

  void serialize(auto& archive) { archive(traced, optimised); }
};

/// What one rank recorded in one trial.
struct Observation {
  std::vector<ModuleInfo> modules;
  std::vector<ParameterInfo> parameters;
  StepRecord setup;  ///< The changes and writes that the switch made.
  std::vector<StepRecord> steps;
  bool flavour_fixed = false;  ///< The subject has no way to be asked for a flavour.
  std::vector<std::string> notes;
  std::optional<Products> products;  ///< Of the first pass.
  std::optional<Failure> failure;

  [[nodiscard]] std::string path(int module) const {
    return module < 0 ? "" : modules.at(module).path;
  }
  void serialize(auto& archive) {
    archive(modules, parameters, setup, steps, flavour_fixed, notes, products, failure);
  }
};

/// A finished trial. There is an observation for each rank, empty if the rank sent none.
struct Run {
  std::vector<Observation> ranks;
  std::optional<Failure> failure;  ///< The first, on any rank.
  std::string output;

  /// The rank that failed, or else the first.
  [[nodiscard]] const Observation& main() const { return ranks.at(failure ? failure->rank : 0); }
};

}  // namespace gradparity
