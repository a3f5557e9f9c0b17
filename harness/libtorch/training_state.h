#pragma once

#include <gradparity/subject.h>

#include "operators.h"
#include "recording/recorder.h"
#include "tree.h"

namespace gradparity::native {

/// Records what training keeps beside the model's own parameters and buffers: the default
/// generators, the variables that the subject watches, and every other leaf that an operator reads.
class TrainingState {
 public:
  /// Make it when the first step is about to begin.
  TrainingState(const Subject& subject, const Tree& tree, at::Device device, bool float64);

  /// For each operator of a forward, before it runs.
  void find_leaves(const Operator& call);

  /// With their names, the leaves that something still holds, other than those among `inputs`.
  std::vector<std::pair<std::string, at::Tensor>> leaves(const Tensors& inputs = {});

  /// Records the variables and generators that the steps have changed.
  void record_changes(Recorder& recorder) const;

  /// A function that puts these variables back as they are now.
  [[nodiscard]] std::function<void()> resetter(const std::vector<std::string>& names) const;

 private:
  struct Variable {
    std::string name;
    at::Tensor values;  ///< Undefined if the watched tensor is undefined.
    std::string text;
  };
  [[nodiscard]] std::vector<Variable> read() const;

  const Subject& subject_;
  const Tree& tree_;
  at::Device device_;
  bool float64_;
  std::vector<std::optional<uint64_t>> initial_;  ///< The fingerprint of each variable.
  /// Weak references, so that tracking does not extend the life of a temporary leaf.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> leaves_;
};

}  // namespace gradparity::native
