#pragma once

// LibTorch's counterpart of a TorchFunctionMode. It works above autocast and autograd, so the same
// kernels run with it as without.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>
#include <span>

namespace gradparity::native {

inline constexpr c10::DispatchKey kModeKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// One call of an outermost operator.
class Operator {
 public:
  Operator(const c10::OperatorHandle& handle, torch::jit::Stack& stack)
      : handle_(handle), stack_(stack), start_(stack.size() - schema().arguments().size()) {}

  [[nodiscard]] const c10::FunctionSchema& schema() const { return handle_.schema(); }
  /// Without its namespace, such as "linear".
  [[nodiscard]] std::string name() const;

  /// Its arguments before run(), and its results after.
  [[nodiscard]] std::span<c10::IValue> values() const { return std::span(stack_).subspan(start_); }
  /// The defined tensors among values(), those in lists too.
  [[nodiscard]] std::vector<at::Tensor> tensors() const;
  /// Replaces each tensor argument with what `change` gives for it. `written` says that the
  /// operator is about to write to it.
  void change_tensors(const std::function<at::Tensor(const at::Tensor&, bool written)>& change);

  void run() { handle_.callBoxed(stack_); }

 private:
  const c10::OperatorHandle& handle_;
  torch::jit::Stack& stack_;
  size_t start_;
};

/// While it lives, `handler` gets each operator of this thread and of its backward passes, and must
/// run it. The operators that the handler calls are not handed to it.
class OperatorMode {
 public:
  explicit OperatorMode(std::function<void(Operator&)> handler);
  OperatorMode(const OperatorMode&) = delete;
  OperatorMode& operator=(const OperatorMode&) = delete;
  ~OperatorMode();

 private:
  std::function<void(Operator&)> handler_;
  c10::impl::IncludeDispatchKeyGuard included_{kModeKey};
};

/// While it lives, operators bypass the OperatorMode. torch's own guard would also undo a change to
/// autocast that is made meanwhile.
class Unseen {
 public:
  Unseen() { c10::impl::tls_set_dispatch_key_excluded(kModeKey, true); }
  Unseen(const Unseen&) = delete;
  Unseen& operator=(const Unseen&) = delete;
  ~Unseen() { c10::impl::tls_set_dispatch_key_excluded(kModeKey, before_); }

 private:
  bool before_ = c10::impl::tls_is_dispatch_key_excluded(kModeKey);
};

}  // namespace gradparity::native
