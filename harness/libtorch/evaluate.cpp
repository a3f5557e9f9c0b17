#include "evaluate.h"

#include <gradparity/observer.h>
#include <torch/csrc/autograd/autograd.h>

#include "float64.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

Snapshot exported(Role role, const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) return {role, name};
  const Unseen unseen;
  const at::ScalarType least = tensor.is_floating_point() ? at::kFloat : at::kLong;
  return snapshot_of(
      role, name, View(tensor.detach().to(at::promote_types(tensor.scalar_type(), least))).get());
}

at::Tensor imported(const Snapshot& snapshot) {
  const at::ScalarType type = !snapshot.floating()       ? at::kLong
                              : snapshot.type.bits == 64 ? at::kDouble
                                                         : at::kFloat;
  return at::from_blob(const_cast<char*>(snapshot.bytes.data()), snapshot.shape, type);
}

/// Records what enters and leaves each module that is run through call(), and its gradient.
class Boundaries : ModuleObserver {
 public:
  Boundaries(const Tree& tree, port::Evaluation& seen) : tree_(tree), seen_(seen) {
    observe_modules(this);
  }
  Boundaries(const Boundaries&) = delete;
  Boundaries& operator=(const Boundaries&) = delete;
  ~Boundaries() override { observe_modules(nullptr); }

  bool forward_over = false;

 private:
  void enter(const torch::nn::Module& module, at::Tensor& input) override {
    // Use a view, so that its gradient is this module's contribution alone.
    if (input.requires_grad()) input = input.view_as(input);
    record(module, /*entering=*/true, input);
  }

  void leave(const torch::nn::Module& module, const Tensors* outputs) override {
    if (outputs == nullptr) return record(module, /*entering=*/false, {});
    const auto first =
        std::ranges::find_if(*outputs, [](auto& tensor) { return tensor.is_floating_point(); });
    record(module, /*entering=*/false, first == outputs->end() ? at::Tensor() : *first);
  }

  void record(const torch::nn::Module& module, bool entering, const at::Tensor& tensor) {
    const int index = tree_.index_of(module);
    if (index <= 0 || forward_over) return;
    seen_.boundaries.push_back(
        {tree_.modules[index].path, entering, exported(Role::buffer, "", tensor)});
    if (!tensor.requires_grad()) return;
    tensor.register_hook(
        [&seen = seen_, place = seen_.boundaries.size() - 1](const at::Tensor& gradient) {
          seen.boundaries[place].gradient = exported(Role::gradient, "", gradient);
        });
  }

  const Tree& tree_;
  port::Evaluation& seen_;
};

/// While it lives, each region is a plain call. The ordinary cases check checkpointing.
struct PlainCalls : RegionObserver {
  PlainCalls() { observe_regions(this); }
  PlainCalls(const PlainCalls&) = delete;
  PlainCalls& operator=(const PlainCalls&) = delete;
  ~PlainCalls() override { observe_regions(nullptr); }
  void plan(CheckpointCall& call, Tensors& /*inputs*/) override { call.bypass = true; }
};

void survey(const Subject& subject, const Tree& tree, uint64_t seed, port::Evaluation& seen) {
  seen.modules = tree.module_infos();
  seen.parameters = tree.parameter_infos();
  seen.tied = tree.tied;
  for (const auto& parameter : tree.parameters)
    seen.weights.push_back(exported(Role::weight, parameter.name, parameter.tensor));
  for (const auto& buffer : tree.buffers)
    seen.weights.push_back(exported(Role::buffer, buffer.name, buffer.tensor));
  for (const auto& [name, tensor] : draw_batch(subject, seed, 0, /*float64=*/false)) {
    if (!tensor.defined()) continue;
    seen.inputs.push_back({exported(Role::buffer, name, tensor), type_name(tensor.scalar_type()),
                           tensor.requires_grad()});
  }
}

void load(const Tree& tree, const std::vector<Snapshot>& weights) {
  Batch targets;
  for (const auto& parameter : tree.parameters) targets[parameter.name] = parameter.tensor.detach();
  for (const auto& buffer : tree.buffers) targets[buffer.name] = buffer.tensor.detach();
  for (const Snapshot& snapshot : weights) {
    const at::Tensor& target = targets.at(snapshot.name);
    (target.is_complex() ? at::view_as_real(target) : target).copy_(imported(snapshot));
  }
}

Batch batch_of(const port::Given& given) {
  Batch batch;
  for (const port::Input& input : given.inputs) {
    at::ScalarType type = c10::getStringToDtypeMap().at(input.type);
    at::Tensor tensor = imported(input.values).clone();
    if (c10::isComplexType(type)) tensor = at::view_as_complex(tensor);
    if (given.float64 && c10::isFloatingType(type)) type = at::kDouble;
    batch[input.values.name] = tensor.to(type).set_requires_grad(input.requires_grad);
  }
  return batch;
}

}  // namespace

void evaluate_subject(const Subject& subject, uint64_t seed, const port::Given& given,
                      port::Evaluation& seen) {
  const Tree tree(*subject.model);
  if (given.survey) return survey(subject, tree, seed, seen);
  if (given.float64) widen_model(tree);
  load(tree, given.weights);
  subject.model->eval();
  const Batch batch = batch_of(given);
  seed_generators(seed + 1);

  const DefaultFloat64 wide(given.float64);
  std::optional<OperatorMode> mode;
  if (given.float64) mode.emplace(run_in_float64);
  PlainCalls plain;
  Boundaries boundaries(tree, seen);
  const Batch outputs = floating_outputs(subject.forward(batch));
  boundaries.forward_over = true;
  for (const auto& [name, tensor] : outputs)
    seen.outputs.push_back(exported(Role::loss, name, tensor));
  if (given.output_gradients.empty()) return;

  Tensors roots;
  Tensors gradients;
  for (const Snapshot& snapshot : given.output_gradients) {
    const at::Tensor& output = outputs.at(snapshot.name);
    if (!output.requires_grad()) continue;
    roots.push_back(output);
    gradients.push_back(imported(snapshot).to(output.options()).view(output.sizes()));
  }
  if (!roots.empty()) torch::autograd::backward(roots, gradients);
  for (const auto& parameter : tree.parameters)
    seen.gradients.push_back(exported(Role::gradient, parameter.name, parameter.tensor.grad()));
  for (const auto& [name, tensor] : batch) {
    if (tensor.requires_grad())
      seen.gradients.push_back(exported(Role::gradient, "input " + name, tensor.grad()));
  }
}

}  // namespace gradparity::native
