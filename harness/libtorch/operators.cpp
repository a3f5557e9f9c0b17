#include "operators.h"

#include <torch/library.h>

namespace gradparity::native {
namespace {

const std::function<void(Operator&)>* active_handler = nullptr;

void intercept(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const Unseen unseen;
  Operator call(handle, *stack);
  // A thread of the subject's may have kept the key after the mode ended.
  if (active_handler == nullptr) return call.run();
  (*active_handler)(call);
}

}  // namespace

std::string Operator::name() const {
  return schema().name().substr(schema().name().rfind(':') + 1);
}

std::vector<at::Tensor> Operator::tensors() const {
  std::vector<at::Tensor> found;
  const auto add = [&](const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) found.push_back(value.toTensor());
  };
  for (const c10::IValue& value : values()) {
    add(value);
    if (value.isList()) std::ranges::for_each(value.toListRef(), add);
  }
  return found;
}

void Operator::change_tensors(const std::function<at::Tensor(const at::Tensor&, bool)>& change) {
  for (size_t i = 0; i < values().size(); ++i) {
    const c10::AliasInfo* alias = schema().arguments()[i].alias_info();
    const auto changed = [&](const at::Tensor& tensor) {
      return tensor.defined() ? change(tensor, alias != nullptr && alias->isWrite()) : tensor;
    };
    c10::IValue& value = values()[i];
    if (value.isTensor()) value = changed(value.toTensor());
    if (!value.isTensorList()) continue;
    std::vector<at::Tensor> list = value.toTensorVector();
    std::ranges::transform(list, list.begin(), changed);
    value = list;
  }
}

OperatorMode::OperatorMode(std::function<void(Operator&)> handler) : handler_(std::move(handler)) {
  active_handler = &handler_;
}

OperatorMode::~OperatorMode() { active_handler = nullptr; }

}  // namespace gradparity::native

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&gradparity::native::intercept>());
}
