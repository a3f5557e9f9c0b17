#include "evaluate.h"

#include <gradparity/observer.h>
#include <torch/csrc/autograd/autograd.h>

#include "dataflow.h"
#include "float64.h"
#include "recording/thresholds.h"
#include "tensors.h"
#include "tuning.h"

namespace gradparity::native {
namespace {

Snapshot exported(Role role, const std::string& name, const at::Tensor& tensor,
                  bool float64 = false) {
  if (!tensor.defined()) return {role, name};
  const Unseen unseen;
  const at::Tensor real = tensor.is_complex() ? at::view_as_real(tensor.detach()) : tensor.detach();
  const at::ScalarType floating = float64 ? at::kDouble : at::kFloat;
  return snapshot_of(role, name,
                     View(real.to(real.is_floating_point() ? floating : at::kLong)).get());
}

at::Tensor imported(const Snapshot& snapshot) {
  const at::ScalarType type = !snapshot.floating()       ? at::kLong
                              : snapshot.type.bits == 64 ? at::kDouble
                                                         : at::kFloat;
  return at::from_blob(snapshot.view().data, snapshot.shape, type);
}

/// While it lives, each region is a plain call. The ordinary cases check checkpointing.
struct PlainCalls : RegionObserver {
  PlainCalls() { observe_regions(this); }
  PlainCalls(const PlainCalls&) = delete;
  PlainCalls& operator=(const PlainCalls&) = delete;
  ~PlainCalls() override { observe_regions(nullptr); }
  void plan(CheckpointCall& call, Tensors& /*inputs*/) override { call.bypass = true; }
};

void survey(const Subject& subject, const Tree& tree, const Options& options,
            port::Evaluation& seen) {
  seen.modules = tree.module_infos();
  seen.parameters = tree.parameter_infos();
  seen.tied = tree.tied;
  for (const auto& parameter : tree.parameters)
    seen.weights.push_back(exported(Role::weight, parameter.name, parameter.tensor));
  for (const auto& buffer : tree.buffers)
    seen.weights.push_back(exported(Role::buffer, buffer.name, buffer.tensor));
  for (int index = 0; index < std::max(options.batches, thresholds::kPortBatches); ++index) {
    std::vector<port::Input>& inputs = seen.batches.emplace_back();
    for (const auto& [name, tensor] : draw_batch(subject, options.seed, index, /*float64=*/false)) {
      if (!tensor.defined()) continue;
      inputs.push_back({exported(Role::buffer, name, tensor), type_name(tensor.scalar_type()),
                        tensor.requires_grad()});
    }
  }
  // This shows in which order the weights are used.
  subject.model->eval();
  const Batch own = draw_batch(subject, options.seed, 0, /*float64=*/false);
  Dataflow dataflow(tree, own, seen, /*with_values=*/false);
  const OperatorMode mode([&](Operator& call) { dataflow.trace(call, [&] { call.run(); }); });
  try {
    subject.forward(own);
  } catch (const std::exception&) {
    seen.trace.clear();
  }
}

void load(const Tree& tree, const std::vector<Snapshot>& weights) {
  Batch targets;
  for (const auto& parameter : tree.parameters) targets[parameter.name] = parameter.tensor.detach();
  for (const auto& buffer : tree.buffers) targets[buffer.name] = buffer.tensor.detach();
  for (const Snapshot& snapshot : weights) {
    const at::Tensor& whole = targets.at(snapshot.name);
    const at::Tensor target = whole.is_complex() ? at::view_as_real(whole) : whole;
    target.copy_(imported(snapshot).view(target.sizes()));
  }
}

Batch batch_of(const port::GivenStep& step, bool float64) {
  Batch batch;
  for (const port::Input& input : step.inputs) {
    at::ScalarType type = c10::getStringToDtypeMap().at(input.type);
    at::Tensor tensor = imported(input.values).clone();
    if (c10::isComplexType(type)) tensor = at::view_as_complex(tensor);
    if (float64 && c10::isFloatingType(type)) type = at::kDouble;
    batch[input.values.name] = tensor.to(type).set_requires_grad(input.requires_grad);
  }
  return batch;
}

void turn_dropout_off(Operator& call) {
  for (size_t index = 0; index < call.values().size(); ++index) {
    const std::string& argument = call.schema().arguments()[index].name();
    if (argument == "dropout_p" ||
        (argument == "p" && call.name().find("dropout") != std::string::npos))
      call.values()[index] = 0.0;
  }
}

void run_step(const Subject& subject, const Tree& tree, const port::Given& given,
              const port::GivenStep& step, port::Evaluation& seen) {
  const Batch batch = batch_of(step, given.float64);
  std::vector<Snapshot>& tensors = seen.steps.emplace_back();
  subject.model->train(step.training);
  std::optional<Dataflow> dataflow;
  if (given.traces && &step == &given.steps.back())
    dataflow.emplace(tree, batch, seen, /*with_values=*/true);
  const OperatorMode mode([&](Operator& call) {
    if (step.training) turn_dropout_off(call);
    const auto run = [&] { given.float64 ? run_in_float64(call) : call.run(); };
    dataflow ? dataflow->trace(call, run) : run();
  });
  const Batch outputs = floating_outputs(subject.forward(batch));
  for (const auto& [name, tensor] : outputs) {
    tensors.push_back(exported(Role::state, name, tensor, given.float64));
    if (dataflow) seen.traced_outputs[name] = dataflow->place_of(tensor);
  }
  dataflow.reset();
  if (step.output_gradients.empty()) return;

  Tensors roots;
  Tensors seeds;
  for (const Snapshot& snapshot : step.output_gradients) {
    const at::Tensor& output = outputs.at(snapshot.name);
    if (!output.requires_grad()) continue;
    roots.push_back(output);
    seeds.push_back(imported(snapshot).to(output.options()).view(output.sizes()) *
                    given.loss_scale);
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);
  const auto hand_over = [&](const std::string& name, const at::Tensor& leaf) {
    const at::Tensor gradient = std::exchange(leaf.mutable_grad(), {});
    tensors.push_back(exported(Role::gradient, name,
                               gradient.defined() ? gradient / given.loss_scale : gradient,
                               given.float64));
  };
  for (const auto& parameter : tree.parameters) hand_over(parameter.name, parameter.tensor);
  for (const auto& [name, tensor] : batch) {
    if (tensor.requires_grad()) hand_over("input " + name, tensor);
  }
}

}  // namespace

void evaluate_subject(const Subject& subject, const Options& options, const port::Given& given,
                      port::Evaluation& seen) {
  const Tree tree(*subject.model);
  const PlainCalls plain;
  if (given.task == port::Task::survey) survey(subject, tree, options, seen);
  if (given.task != port::Task::run) return;
  if (given.float64) widen_model(tree);
  load(tree, given.weights);
  if (given.weight_jitter > 0) jitter_weights(tree, given.weight_jitter, given.weight_jitter_seed);
  seed_generators(options.seed + 1 + given.seed);
  const DefaultFloat64 wide(given.float64);
  for (const port::GivenStep& step : given.steps) run_step(subject, tree, given, step, seen);
}

}  // namespace gradparity::native
