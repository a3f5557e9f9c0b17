#pragma once

#include <gradparity/observer.h>
#include <gradparity/subject.h>

#include <unordered_map>

#include "operators.h"
#include "recording/evaluation.h"
#include "tree.h"

namespace gradparity::native {

/// While it lives, records each value of a forward with what it was made from. It knows only the
/// modules that are run through call().
class Dataflow : ModuleObserver {
 public:
  Dataflow(const Tree& tree, const Batch& batch, port::Evaluation& seen, bool with_values);
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;
  ~Dataflow() override;

  /// For an OperatorMode. `run` runs the operator.
  void trace(Operator& call, const std::function<void()>& run);
  /// Its place in the trace, or -1.
  [[nodiscard]] int place_of(const at::Tensor& tensor) const;

 private:
  void enter(const torch::nn::Module& module, at::Tensor& input) override;
  void leave(const torch::nn::Module& module, const Tensors* outputs) override;
  void record(const std::string& name, const Tensors& inputs, const Tensors& outputs);

  const Tree& tree_;
  const Batch& batch_;
  port::Evaluation& seen_;
  bool with_values_;
  std::vector<std::string> modules_{""};
  std::unordered_map<const c10::TensorImpl*, int> places_;
  /// These keep the addresses above from being used again.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, at::UndefinedTensorImpl>> known_;
};

}  // namespace gradparity::native
