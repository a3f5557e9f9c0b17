#include "dataflow.h"

#include "tensors.h"

namespace gradparity::native {
namespace {

port::Moments moments_of_tensor(const at::Tensor& tensor) {
  const Unseen unseen;
  return port::moments_of(*View(tensor.detach().to(at::kDouble)).get());
}

}  // namespace

Dataflow::Dataflow(const Tree& tree, const Batch& batch, port::Evaluation& seen, bool with_values)
    : tree_(tree), batch_(batch), seen_(seen), with_values_(with_values) {
  observe_modules(this);
}

Dataflow::~Dataflow() { observe_modules(nullptr); }

int Dataflow::place_of(const at::Tensor& tensor) const {
  const auto found = places_.find(tensor.unsafeGetTensorImpl());
  return found == places_.end() ? -1 : found->second;
}

void Dataflow::record(const std::string& name, const Tensors& inputs, const Tensors& outputs) {
  port::TracedValue value{name, modules_.back()};
  for (const at::Tensor& input : inputs) {
    if (place_of(input) >= 0) value.inputs.push_back(place_of(input));
    const Tree::Leaf* leaf = tree_.find(input);
    if (leaf != nullptr && leaf->parameter) value.weights.push_back(leaf->name);
    value.reads_batch |=
        std::ranges::any_of(batch_, [&](const auto& entry) { return entry.second.is_same(input); });
  }
  for (const at::Tensor& output : outputs) {
    if (tree_.find(output) != nullptr) continue;
    const size_t place = seen_.trace.size();
    places_[output.unsafeGetTensorImpl()] = static_cast<int>(place);
    known_.emplace_back(output.getIntrusivePtr());
    seen_.trace.emplace_back(value).requires_grad = output.requires_grad();
    if (!with_values_ || !output.is_floating_point()) continue;
    seen_.trace.back().moments = moments_of_tensor(output);
    if (!output.grad_fn()) continue;
    output.register_hook([&seen = seen_, place](const at::Tensor& gradient) {
      if (gradient.defined()) seen.trace[place].gradient = moments_of_tensor(gradient);
    });
  }
}

void Dataflow::trace(Operator& call, const std::function<void()>& run) {
  const std::string name = call.name();
  // Such a tensor has the shape or the dtype of its argument, and nothing of its values.
  const bool is_new = name.ends_with("_like") || name.starts_with("new_");
  const Tensors inputs = is_new ? Tensors() : call.tensors();
  run();
  record(name, inputs, call.tensors());
}

void Dataflow::enter(const torch::nn::Module& module, at::Tensor& input) {
  const int index = tree_.index_of(module);
  modules_.push_back(index < 0 ? modules_.back() : tree_.modules[index].path);
  if (!with_values_ || !input.defined() || !input.grad_fn()) return;
  const Unseen unseen;
  const at::Tensor whole = std::exchange(input, input.view_as(input));
  record("", {whole}, {input});
}

void Dataflow::leave(const torch::nn::Module& /*module*/, const Tensors* /*outputs*/) {
  modules_.pop_back();
}

}  // namespace gradparity::native
