#include "float64.h"

#include <ATen/ATen.h>

namespace gradparity::native {
namespace {

at::ScalarType wider(at::ScalarType type) {
  if (type == at::kFloat || type == at::kHalf || type == at::kBFloat16) return at::kDouble;
  return type == at::kComplexFloat ? at::kComplexDouble : type;
}

void widen_in_place(const at::Tensor& tensor) {
  tensor.set_data(tensor.tensor_data().to(wider(tensor.scalar_type())));
}

bool names_a_type(const c10::Argument& argument) {
  c10::TypePtr type = argument.real_type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind() == c10::TypeKind::ScalarTypeType;
}

}  // namespace

void widen_model(const Tree& tree) {
  for (const Tree::Leaf& parameter : tree.parameters) widen_in_place(parameter.tensor);
  for (const Tree::Leaf& buffer : tree.buffers) widen_in_place(buffer.tensor);
}

void run_in_float64(Operator& call) {
  call.change_tensors([](const at::Tensor& tensor, bool written) {
    const at::ScalarType type = wider(tensor.scalar_type());
    if (type == tensor.scalar_type() || !written) return tensor.to(type);
    widen_in_place(tensor);
    return tensor;
  });
  std::optional<at::ScalarType> rounded_to;
  for (size_t i = 0; i < call.values().size(); ++i) {
    c10::IValue& value = call.values()[i];
    if (!value.isInt() || !names_a_type(call.schema().arguments()[i])) continue;
    const at::ScalarType type = value.toScalarType();
    if ((type == at::kHalf || type == at::kBFloat16) && call.name() == "to") rounded_to = type;
    value = wider(type);
  }
  call.run();
  if (!rounded_to) return;
  const at::Tensor result = call.values()[0].toTensor();
  const at::Tensor exact = result.detach();
  // An infinite value is kept as it is, since its rounding error is NaN.
  call.values()[0] = result + (exact.to(*rounded_to).to(at::kDouble) - exact).nan_to_num(0, 0, 0);
}

}  // namespace gradparity::native
