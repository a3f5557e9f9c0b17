#include "tuning.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>

#include "recording/host.h"
#include "recording/weight_update.h"
#include "tensors.h"

namespace gradparity::native {
Tuner::Tuner(torch::nn::Module& model, const Trial& trial) {
  if (trial.mode.tuning == Tuning::full) return;
  const Tree tree(model);
  const bool lora = trial.mode.tuning == Tuning::lora;
  if (!lora && trial.mode.tuning != Tuning::freeze_bottom) throw not_applied(trial.mode.tuning);
  for (const Tree::Leaf& parameter : tree.parameters) {
    if (lora || std::ranges::contains(trial.layout.frozen, parameter.name)) {
      parameter.tensor.set_requires_grad(false);
    }
  }
  for (const Tree::Node& node : tree.modules) {
    if (lora && std::ranges::contains(trial.layout.adapted, node.path)) attach(*node.module);
  }
  if (std::ranges::none_of(model.parameters(),
                           [](auto& parameter) { return parameter.requires_grad(); })) {
    throw HostError({FailureKind::unsupported, lora ? kNothingToAdapt : kNothingToTrain});
  }
}

void Tuner::attach(torch::nn::Module& module) {
  const auto own = module.named_parameters(/*recurse=*/false);
  if (own.contains("lora_A") || own.contains("lora_B")) {
    throw HostError({FailureKind::unsupported,
                     "the subject has adapters of its own, which --tuning full checks"});
  }
  const at::Tensor& weight = own["weight"];
  if (adapters_.contains(weight.unsafeGetTensorImpl())) return;
  const int64_t columns = weight.numel() / weight.size(0);
  // B is not zero, as it usually starts, since that would leave A's gradient zero.
  adapters_[weight.unsafeGetTensorImpl()] = {
      module.register_parameter(
          "lora_A", at::randn({kLoraRank, columns}, weight.options()) / std::sqrt(columns)),
      module.register_parameter("lora_B",
                                at::randn({weight.size(0), kLoraRank}, weight.options()) / 10)};
}

void Tuner::adapt(Operator& call) const {
  if (adapters_.empty()) return;
  call.change_tensors([&](const at::Tensor& tensor, bool written) {
    const auto found = adapters_.find(tensor.unsafeGetTensorImpl());
    if (found == adapters_.end() || written) return tensor;
    return tensor + at::mm(found->second.b, found->second.a).view(tensor.sizes());
  });
}

void move_tensor(const at::Tensor& weight, uint64_t seed) {
  const at::Tensor values =
      weight.is_complex() ? at::view_as_real(weight.detach()) : weight.detach();
  if (values.layout() != at::kStrided) return;
  // No copy is made if the engine can write to the tensor directly.
  const at::Tensor work =
      values.to(at::kCPU, at::promote_types(values.scalar_type(), at::kFloat)).contiguous();
  move_weight(*View(work).get(), seed);
  values.copy_(work);
}

void jitter_weights(const Tree& tree, double share, int seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Tree::Leaf& parameter : tree.parameters) {
    if (!parameter.tensor.is_floating_point()) continue;
    const at::Tensor weight = parameter.tensor.detach();
    const at::Tensor moves = at::rand(weight.sizes(), generator, at::kDouble) * 4 - 2;
    weight.copy_(weight * (1 + share * moves.to(weight.device())));
  }
}

}  // namespace gradparity::native
