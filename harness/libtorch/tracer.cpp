#include "tracer.h"

#include "device.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

/// These operators return uninitialised memory.
bool is_unwritten(const std::string& name) {
  return name.starts_with("empty") || name.starts_with("new_empty");
}

uint64_t random_state(at::Device device) {
  uint64_t hash = 0;
  for (const at::Generator& generator : default_generators(device))
    hash ^= fingerprint_of(generator.get_state());
  return hash;
}

std::string plain_arguments(const Operator& call) {
  std::string text;
  for (const c10::IValue& value : call.values()) {
    if (value.isScalar() || value.isString() || value.isIntList()) {
      text += c10::str(text.empty() ? "" : ", ", value);
    }
  }
  return text;
}

}  // namespace

uint64_t Tracer::identity(const at::Tensor& tensor) {
  const auto [entry, is_new] = serials_.try_emplace(tensor.unsafeGetTensorImpl(), seen_.size() + 1);
  if (is_new) seen_.emplace_back(tensor.getIntrusivePtr());
  return entry->second;
}

std::vector<Value> Tracer::values_of(const std::vector<at::Tensor>& tensors) {
  std::vector<Value> values;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const Tree::Leaf* leaf = tree_.find(tensor);
    values.push_back({identity(tensor), storage_address(tensor), fingerprint_of(tensor),
                      type_name(tensor.scalar_type()), tensor.requires_grad(),
                      leaf != nullptr && leaf->parameter});
  }
  return values;
}

void Tracer::trace(Operator& call, const std::function<void()>& run) {
  Op op{.name = call.name(), .grad_enabled = c10::GradMode::is_enabled()};
  if (is_unwritten(op.name)) return run();
  const std::vector<at::Tensor> given = full_ ? call.tensors() : std::vector<at::Tensor>();
  if (full_) op.arguments = plain_arguments(call);
  op.inputs = values_of(given);
  const uint64_t before = full_ ? random_state(device_) : 0;
  try {
    run();
  } catch (...) {
    recorder_.op(std::move(op));
    throw;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (fingerprint_of(given[i]) != op.inputs[i].fingerprint)
      op.edited.push_back(static_cast<int>(i));
  }
  if (full_ && random_state(device_) != before) op.random_state = before;
  op.outputs = values_of(call.tensors());
  if (!op.outputs.empty()) recorder_.op(std::move(op));
}

}  // namespace gradparity::native
