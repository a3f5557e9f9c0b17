#include "training_state.h"

#include <fmt/core.h>

#include "device.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

std::optional<uint64_t> fingerprint_if_defined(const at::Tensor& values) {
  return values.defined() ? std::optional(fingerprint_of(values)) : std::nullopt;
}

std::string generator_name(const at::Generator& generator) {
  return generator.device().is_cpu() ? "torch" : "torch.cuda";
}

}  // namespace

TrainingState::TrainingState(const Subject& subject, const Tree& tree, at::Device device,
                             bool float64)
    : subject_(subject), tree_(tree), device_(device), float64_(float64) {
  for (const Variable& variable : read())
    initial_.push_back(fingerprint_if_defined(variable.values));
}

std::vector<TrainingState::Variable> TrainingState::read() const {
  std::vector<Variable> variables;
  for (const at::Generator& generator : default_generators(device_)) {
    variables.push_back({generator_name(generator), generator.get_state(), "a generator"});
  }
  for (const Watched& watched : subject_.watched) {
    if (watched.tensor != nullptr) {
      variables.push_back({watched.name, *watched.tensor});
      continue;
    }
    const std::string text = watched.text();
    const auto hash = static_cast<int64_t>(std::hash<std::string>{}(text));
    variables.push_back({watched.name,
                         watched.real ? at::scalar_tensor(watched.real(), at::kDouble)
                                      : at::scalar_tensor(hash, at::kLong),
                         watched.generator ? "a generator" : text.substr(0, 60)});
  }
  return variables;
}

void TrainingState::record_changes(Recorder& recorder) const {
  const std::vector<Variable> variables = read();
  for (size_t i = 0; i < variables.size(); ++i) {
    const auto& [name, values, text] = variables[i];
    if (fingerprint_if_defined(values) == initial_[i]) continue;
    const View view(values.defined() ? values : at::empty({0}, at::kLong));
    const bool floating = values.defined() && (values.is_floating_point() || values.is_complex());
    recorder.tensor(floating ? Role::state : Role::discrete_state, name, view.get(), !initial_[i],
                    text);
  }
}

std::function<void()> TrainingState::resetter(const std::vector<std::string>& names) const {
  const auto wanted = [&](const std::string& name) { return std::ranges::contains(names, name); };
  const auto copy = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.detach().clone() : tensor;
  };
  std::vector<std::function<void()>> steps;
  for (at::Generator& generator : default_generators(device_)) {
    if (!wanted(generator_name(generator))) continue;
    steps.emplace_back(
        [generator, state = generator.get_state()]() mutable { generator.set_state(state); });
  }
  for (const Watched& watched : subject_.watched) {
    if (!wanted(watched.name)) continue;
    if (watched.tensor == nullptr) {
      steps.push_back(watched.keep());
    } else {
      steps.emplace_back(
          [=, tensor = watched.tensor, first = copy(*watched.tensor)] { *tensor = copy(first); });
    }
  }
  return [steps] {
    for (const auto& step : steps) step();
  };
}

void TrainingState::find_leaves(const Operator& call) {
  for (const at::Tensor& tensor : call.tensors()) {
    if (!tensor.requires_grad() || !tensor.is_leaf() || tensor.is_view() ||
        tree_.find(tensor) != nullptr)
      continue;
    const auto is_it = [&](const auto& leaf) {
      return leaf._unsafe_get_target() == tensor.unsafeGetTensorImpl();
    };
    if (std::ranges::any_of(leaves_, is_it)) continue;
    if (float64_ && tensor.is_floating_point())
      tensor.set_data(tensor.tensor_data().to(at::kDouble));
    leaves_.emplace_back(tensor.getIntrusivePtr());
  }
}

std::vector<std::pair<std::string, at::Tensor>> TrainingState::leaves(const Tensors& inputs) {
  std::erase_if(leaves_, [&](const auto& leaf) {
    return leaf.expired() || std::ranges::contains(inputs, leaf._unsafe_get_target(),
                                                   &at::Tensor::unsafeGetTensorImpl);
  });
  std::vector<std::pair<std::string, at::Tensor>> named;
  named.reserve(leaves_.size());
  for (const auto& leaf : leaves_) {
    named.emplace_back(fmt::format("unregistered tensor {}", named.size() + 1),
                       at::Tensor(leaf.lock()));
  }
  return named;
}

}  // namespace gradparity::native
