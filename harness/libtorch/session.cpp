#include "session.h"

#include <ATen/autocast_mode.h>
#include <fmt/core.h>

#include "device.h"
#include "errors.h"
#include "float64.h"
#include "host.h"
#include "kernels/compare.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

/// Gives the trial back, unless it needs a library that only Python has.
const Trial& supported(const Trial& trial) {
  for (const AxisValue& chosen : axis_values(trial.mode)) {
    if (chosen.runs_in == RunsIn::both_hosts) continue;
    throw HostError(
        {FailureKind::unsupported, fmt::format("{} is for Python subjects alone", chosen.value)});
  }
  if (trial.has(Intervention::wrap_blocks)) {
    throw HostError({FailureKind::unsupported, "the blocks of a C++ model cannot be wrapped"});
  }
  return trial;
}

std::optional<at::ScalarType> autocast_dtype(Precision precision) {
  switch (precision) {
    case Precision::fp32:
      return {};
    case Precision::bf16:
      return at::kBFloat16;
    case Precision::fp16:
      return at::kHalf;
    default:
      throw not_applied(precision);
  }
}

/// What a `with torch.autocast(...)` block does.
class AutocastBlock {
 public:
  AutocastBlock(const Trial& trial, at::DeviceType device) : device_(device) {
    const std::optional<at::ScalarType> dtype = autocast_dtype(trial.mode.precision);
    at::autocast::set_autocast_enabled(device, dtype.has_value());
    at::autocast::set_autocast_dtype(device, dtype.value_or(at::kBFloat16));
    at::autocast::set_autocast_cache_enabled(!trial.has(Intervention::cast_cache_off));
    at::autocast::increment_nesting();
  }
  AutocastBlock(const AutocastBlock&) = delete;
  AutocastBlock& operator=(const AutocastBlock&) = delete;
  ~AutocastBlock() {
    at::autocast::decrement_nesting();
    at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, false);
  }

 private:
  at::DeviceType device_;
};

}  // namespace

Session::Session(Subject subject, const Trial& trial, const Options& options, const Rank& rank,
                 Exchange* exchange, Recorder& recorder)
    : subject_(std::move(subject)),
      trial_(supported(trial)),
      seed_(options.seed),
      device_(start_device(options.device, rank)),
      recorder_(recorder),
      tuner_(*subject_.model, trial_),
      tree_(*subject_.model),
      probe_(subject_, tree_, tuner_, trial_, device_, recorder) {
  make_deterministic(device_, trial.warn_only);
  if (!device_.is_cpu()) subject_.model->to(device_);
  if (trial.float64) widen_model(tree_);
  if (trial.weight_jitter > 0) jitter_weights(tree_, trial.weight_jitter, trial.weight_jitter_seed);
  start_training();
  recorder.describe(tree_.module_infos(), tree_.parameter_infos());
  guarded(FailureKind::raised, [&] {
    if (trial.disables() && !trial.layout.disabling.cleared_flags.empty())
      subject_.disable_checkpointing();
    if (trial.checkpointing) switch_on();
    if (exchange != nullptr) ddp_.emplace(tree_, trial.mode.parallel, *exchange);
  });
  for (const Tree::Leaf& parameter : tree_.parameters) {
    recorder.initial_weight(parameter.name, fingerprint(*View(parameter.tensor).get()));
    if (!parameter.tensor.requires_grad()) continue;
    parameter.tensor.register_hook([&recorder, name = parameter.name](const at::Tensor& gradient) {
      if (gradient.defined()) recorder.accumulated(name);
    });
  }
  seed_generators(seed_ + 1 + rank.index, device_);
  state_.emplace(subject_, tree_, device_, trial.float64);
  reset_state_ = state_->resetter(trial.reset_between_steps);
}

/// Submodules that the user put in eval mode stay so. A model wholly in eval mode is trained.
void Session::start_training() {
  std::vector<bool> training;
  training.reserve(tree_.modules.size());
  for (const Tree::Node& node : tree_.modules) training.push_back(node.module->is_training());
  subject_.model->train();
  if (!training.front()) return;
  for (size_t i = 1; i < training.size(); ++i) {
    const Tree::Node& node = tree_.modules[i];
    if (training[i] != training[node.parent]) node.module->train(training[i]);
  }
}

void Session::record_facts(int batches, const std::string& config) {
  SubjectFacts facts{.has_switch = subject_.enable_checkpointing != nullptr,
                     .batches = batches,
                     .more_batches = batches > 0,
                     .config = config};
  facts.has_frozen_parameters = std::ranges::any_of(
      tree_.parameters, [](const Tree::Leaf& leaf) { return !leaf.tensor.requires_grad(); });
  if (subject_.disable_checkpointing) facts.flags = {"disable_checkpointing"};
  facts.switch_cannot_be_turned_off = facts.has_switch && facts.flags.empty();
  recorder_.facts(std::move(facts));
}

void Session::switch_on() {
  if (!trial_.enables()) return recorder_.fix_flavour();
  if (!subject_.enable_checkpointing) throw HostError({FailureKind::unsupported, kNoRegions});
  subject_.enable_checkpointing(flavour_of(trial_.mode.checkpoint));
}

at::Tensor Session::forward(const Batch& batch) {
  const std::string suffix = ++forwards_ > 1 ? fmt::format(" of forward {}", forwards_) : "";
  for (const auto& [name, tensor] : batch) {
    if (tensor.requires_grad())
      inputs_.emplace_back(fmt::format("input {}{}", name, suffix), tensor);
  }
  at::Tensor loss;
  probe_.within_module(0, [&] { loss = loss_of(subject_.forward(batch)); });
  recorder_.tensor(Role::loss, "loss" + suffix, View(loss).get());
  return loss;
}

void Session::train(const Pass& pass) {
  std::vector<Batch> batches;
  batches.reserve(pass.batches.size());
  for (const int index : pass.batches)
    batches.push_back(draw_batch(subject_, seed_, index, trial_.float64, device_));
  for (const Batch& batch : batches) {
    for (const auto& [name, tensor] : batch) recorder_.batch_storage(storage_address(tensor));
  }
  probe_.begin_pass();
  const DefaultFloat64 wide(trial_.float64);
  const OperatorMode mode([this](Operator& call) {
    if (!probe_.in_backward()) state_->find_leaves(call);
    probe_.run(call);
  });
  std::optional<AutocastBlock> autocast(std::in_place, trial_, device_.type());
  at::Tensor loss;
  for (const Batch& batch : batches) {
    const at::Tensor input =
        ddp_ ? ddp_->run([&] { return forward(batch); }, pass.last) : forward(batch);
    loss = loss.defined() ? loss + input : input;
  }
  if (!traits(trial_.mode.backward).inside_autocast) autocast.reset();
  recorder_.end_forward(device_.is_cpu() ? Device::cpu : Device::cuda);
  const auto trains = [](const Tree::Leaf& parameter) { return parameter.tensor.requires_grad(); };
  if (loss.requires_grad() || !inputs_.empty() || std::ranges::any_of(tree_.parameters, trains)) {
    (loss * pass.loss_scale).backward();
  }
}

void Session::collect(double divisor) {
  const auto hand_over = [&](const std::string& name, const at::Tensor& tensor) {
    const at::Tensor gradient = std::exchange(tensor.mutable_grad(), {});
    recorder_.tensor(
        Role::gradient, name,
        View(gradient.defined() && divisor != 1 ? gradient / divisor : gradient).get());
  };
  for (const Tree::Leaf& parameter : tree_.parameters) {
    if (parameter.tensor.requires_grad() || parameter.tensor.grad().defined())
      hand_over(parameter.name, parameter.tensor);
    const View weight(parameter.tensor);
    if (recorder_.weight_changed(parameter.name, fingerprint(*weight.get())))
      recorder_.tensor(Role::weight, parameter.name, weight.get());
  }
  Tensors inputs;
  for (const auto& [name, tensor] : std::exchange(inputs_, {})) {
    hand_over(name, tensor);
    inputs.push_back(tensor);
  }
  for (const auto& [name, tensor] : state_->leaves(inputs)) hand_over(name, tensor);
  state_->record_changes(recorder_);
  for (const Tree::Leaf& buffer : tree_.buffers)
    recorder_.tensor(Role::buffer, buffer.name, View(buffer.tensor).get());
  forwards_ = 0;
}

void Session::update(std::optional<uint64_t> seed) {
  reset_state_();
  if (!seed) return;
  for (const Tree::Leaf& parameter : tree_.parameters) {
    if (parameter.tensor.requires_grad()) move_tensor(parameter.tensor, (*seed)++);
    recorder_.initial_weight(parameter.name, fingerprint(*View(parameter.tensor).get()));
  }
  for (const auto& [name, tensor] : state_->leaves()) move_tensor(tensor, (*seed)++);
}

}  // namespace gradparity::native
