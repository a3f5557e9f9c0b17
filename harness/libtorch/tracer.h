#pragma once

#include "operators.h"
#include "recording/recorder.h"
#include "tree.h"

namespace gradparity::native {

/// Records operators, with fingerprints of their tensors.
class Tracer {
 public:
  Tracer(const Tree& tree, at::Device device, Recorder& recorder, bool full)
      : tree_(tree), device_(device), recorder_(recorder), full_(full) {}

  /// Records `call`, which `run` runs.
  void trace(Operator& call, const std::function<void()>& run);

  /// The same for as long as the tensor lives, and never given to another.
  uint64_t identity(const at::Tensor& tensor);
  /// Of those that are defined.
  std::vector<Value> values_of(const std::vector<at::Tensor>& tensors);

 private:
  const Tree& tree_;
  at::Device device_;
  Recorder& recorder_;
  bool full_;
  std::unordered_map<const c10::TensorImpl*, uint64_t> serials_;
  /// Weak references, which prevent reuse of an address without keeping the data alive.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> seen_;
};

}  // namespace gradparity::native
