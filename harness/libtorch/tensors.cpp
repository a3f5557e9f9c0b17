#include "tensors.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>

#include "device.h"
#include "kernels/compare.h"
#include "operators.h"

namespace gradparity::native {
namespace {

DLDataType data_type(const at::Tensor& tensor) {
  DLDataTypeCode code = c10::isSignedType(tensor.scalar_type()) ? kDLInt : kDLUInt;
  if (tensor.is_floating_point())
    code = tensor.scalar_type() == at::kBFloat16 ? kDLBfloat : kDLFloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * tensor.element_size()), 1};
}

}  // namespace

View::View(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  const Unseen unseen;
  values_ = tensor.tensor_data();
  if (values_.layout() != at::kStrided) values_ = values_.to_dense();
  if (values_.is_quantized()) values_ = values_.dequantize();
  if (values_.is_complex()) values_ = at::view_as_real(values_.resolve_conj());
  if (c10::isFloat8Type(values_.scalar_type())) values_ = values_.to(at::kFloat);
  if (values_.is_neg() || !values_.is_cpu()) values_ = values_.resolve_neg().cpu();
  view_ = {const_cast<void*>(values_.const_data_ptr()),
           {kDLCPU, 0},
           static_cast<int>(values_.dim()),
           data_type(values_),
           const_cast<int64_t*>(values_.sizes().data()),
           const_cast<int64_t*>(values_.strides().data()),
           0};
}

uint64_t storage_address(const at::Tensor& tensor) {
  return tensor.has_storage() ? reinterpret_cast<uint64_t>(tensor.storage().data()) : 0;
}

std::vector<uint64_t> storage_addresses(const Tensors& tensors) {
  std::vector<uint64_t> addresses(tensors.size());
  std::ranges::transform(tensors, addresses.begin(), storage_address);
  return addresses;
}

uint64_t fingerprint_of(const at::Tensor& tensor) {
  return tensor.is_nested() || storage_address(tensor) == 0 ? 0 : fingerprint(*View(tensor).get());
}

std::string type_name(at::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

void seed_generators(uint64_t seed, at::Device device) {
  for (at::Generator& generator : default_generators(device)) generator.set_current_seed(seed);
}

Batch draw_batch(const Subject& subject, uint64_t seed, int index, bool float64,
                 at::Device device) {
  std::vector<std::pair<at::Generator, at::Tensor>> states;
  for (const at::Generator& generator : default_generators(device))
    states.emplace_back(generator, generator.get_state());
  // The generator reads 32 bits, and these must differ from the seeds of weights and dropout.
  seed_generators(seed + 0x9e3779b9ULL * (index + 1), device);
  Batch batch = subject.batch(index);
  for (auto& [generator, state] : states) generator.set_state(state);
  for (auto& [name, tensor] : batch) {
    if (!tensor.defined()) continue;
    const auto type = float64 && tensor.is_floating_point() ? at::kDouble : tensor.scalar_type();
    tensor = tensor.detach().to(device, type).clone().set_requires_grad(tensor.requires_grad());
  }
  return batch;
}

Batch floating_outputs(const Outputs& outputs) {
  Batch tensors = outputs.tensors;
  std::erase_if(tensors, [](auto& item) {
    return !item.second.defined() || !item.second.is_floating_point();
  });
  TORCH_CHECK(!tensors.empty(), "the subject's forward gives no floating tensor");
  return tensors;
}

at::Tensor loss_of(const Outputs& outputs) {
  Batch tensors = floating_outputs(outputs);
  if (auto loss = tensors.extract("loss")) tensors = {{"loss", loss.mapped()}};
  const at::Generator generator = at::detail::createCPUGenerator(0);
  at::Tensor sum;
  for (const auto& [name, given] : tensors) {
    const at::Tensor tensor = given.to(at::promote_types(given.scalar_type(), at::kFloat));
    if (tensors.size() == 1 && tensor.numel() == 1) return tensor.reshape({});
    // A plain sum gives every element the same gradient, which a norm or a softmax then cancels.
    const at::Tensor weights =
        at::randn(tensor.sizes(), generator, at::kDouble).to(tensor.options());
    // Masked scores are infinite by design.
    const at::Tensor term = (tensor.masked_fill(tensor.isinf(), 0) * weights).sum() /
                            std::sqrt(std::max<int64_t>(tensor.numel(), 1));
    sum = sum.defined() ? sum + term : term;
  }
  return sum;
}

}  // namespace gradparity::native
