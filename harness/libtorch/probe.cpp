#include "probe.h"

#include "device.h"
#include "float64.h"
#include "recording/host.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

bool any_requires_grad(const Tensors& tensors) {
  return std::ranges::any_of(tensors,
                             [](const at::Tensor& tensor) { return tensor.requires_grad(); });
}

Tensors copies(Tensors tensors) {
  const Unseen unseen;
  for (at::Tensor& tensor : tensors) tensor = tensor.defined() ? tensor.clone() : tensor;
  return tensors;
}

/// Like enable_input_require_grads(): makes the first floating input require a gradient.
void require_grad_on_first(Tensors& inputs) {
  const auto first = std::ranges::find_if(
      inputs, [](auto& input) { return input.defined() && input.is_floating_point(); });
  if (first != inputs.end() && !any_requires_grad(inputs))
    *first = first->detach().set_requires_grad(true);
}

}  // namespace

Flavour flavour_of(Checkpoint checkpoint) {
  switch (checkpoint) {
    case Checkpoint::reentrant:
      return Flavour::reentrant;
    case Checkpoint::as_configured:
    case Checkpoint::non_reentrant:
      return Flavour::non_reentrant;
    case Checkpoint::offload:
      return Flavour::offload;
    default:
      throw not_applied(checkpoint);
  }
}

Probe::Probe(const Subject& subject, const Tree& tree, const Tuner& tuner, const Trial& trial,
             at::Device device, Recorder& recorder)
    : tree_(tree),
      tuner_(tuner),
      trial_(trial),
      recorder_(recorder),
      tracer_(tree, device, recorder, trial.tracing == Tracing::full),
      state_(subject, tree, trial, device, tracer_, recorder) {
  observe_regions(this);
  observe_modules(this);
}

Probe::~Probe() {
  observe_regions(nullptr);
  observe_modules(nullptr);
}

void Probe::intervene(CheckpointCall& call, Tensors& inputs) {
  Flavour& flavour = call.options.flavour;
  const Flavour asked = flavour_of(trial_.mode.checkpoint);
  const bool offloaded = asked == Flavour::offload && flavour == Flavour::non_reentrant;
  if (offloaded || trial_.forces_flavour()) flavour = asked;
  call.bypass |= trial_.bypasses(planned_++);
  if (trial_.has(Intervention::inputs_require_grad) && flavour == Flavour::reentrant &&
      !call.bypass) {
    require_grad_on_first(inputs);
  }
  if (trial_.has(Intervention::copy_inputs)) {
    inputs = copies(inputs);
    call.function = [inner = call.function](const Tensors& given) { return inner(copies(given)); };
  }
  if (trial_.has(Intervention::grad_in_forward) && c10::GradMode::is_enabled()) {
    call.function = [inner = call.function](const Tensors& given) {
      if (c10::GradMode::is_enabled()) return inner(given);
      const c10::AutoGradMode enabled(true);
      Tensors results = inner(given);
      for (at::Tensor& result : results) result = result.defined() ? result.detach() : result;
      return results;
    };
  }
}

void Probe::plan(CheckpointCall& call, Tensors& inputs) {
  follow_functions();
  const Unseen unseen;
  intervene(call, inputs);
  last_site_ = {call.site.file, call.site.line};
  Region region{.kind = call.options.flavour == Flavour::reentrant ? RegionKind::reentrant
                                                                   : RegionKind::non_reentrant,
                .site = last_site_,
                .bypassed = call.bypass,
                .grad_enabled = c10::GradMode::is_enabled(),
                .any_input_requires_grad = any_requires_grad(inputs)};
  for (const at::Tensor& tensor : inputs)
    region.input_bytes += tensor.defined() ? tensor.numel() * tensor.element_size() : 0;
  if (trial_.tracing == Tracing::full) region.inputs = tracer_.values_of(inputs);
  regions_[call.id] = {recorder_.add_region(std::move(region)), recorder_.step_number()};
  opening_ = true;
}

int Probe::region_of(const CheckpointCall& call) const {
  const auto found = regions_.find(call.id);
  return found != regions_.end() && found->second.step == recorder_.step_number()
             ? found->second.region
             : -1;
}

void Probe::open_span(int region, bool is_recompute, std::optional<uint64_t> function) {
  const Unseen unseen;
  state_.begin(region, is_recompute);
  recorder_.open_span(region, is_recompute);
  modules_.push_back(recorder_.region(region).module);
  spans_.push_back({region, is_recompute, backwards_, c10::GradMode::is_enabled(), function});
}

void Probe::close_span(bool raised, const Results& results) {
  const Unseen unseen;
  const OpenSpan span = spans_.back();
  spans_.pop_back();
  modules_.pop_back();
  recorder_.close_span(raised, /*stopped_early=*/false, results);
  state_.end(span.region, span.is_recompute);
}

void Probe::begin(const CheckpointCall& call, Phase phase, const Tensors& /*inputs*/) {
  if (phase == Phase::recomputation && backwards_ > spans_.back().backwards) follow_functions();
  opening_ = false;
  if (region_of(call) >= 0) open_span(region_of(call), phase == Phase::recomputation);
}

void Probe::watch_gradients(int region, const Tensors& outputs) {
  const auto report = [&recorder = recorder_, step = recorder_.step_number(),
                       region](OutputGradient gradient) {
    recorder.output_gradient(step, region, gradient);
  };
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || !output.grad_fn()) continue;
    report(OutputGradient::unreached);
    output.register_hook([report](const at::Tensor& gradient) {
      const Unseen unseen;
      if (!gradient.defined()) return;
      report(gradient.to_dense().any().item<bool>() ? OutputGradient::nonzero
                                                    : OutputGradient::zero);
    });
  }
}

void Probe::end(const CheckpointCall& call, Phase phase, const Tensors* outputs) {
  const int region = region_of(call);
  if (region < 0) return;
  end_function(outputs == nullptr);
  for (const at::Tensor& tensor : outputs != nullptr && !call.bypass ? *outputs : Tensors()) {
    if (tensor.defined()) recorder_.span_result(fingerprint_of(tensor));
  }
  // A reentrant region's outputs get their graph in the recomputation.
  if (outputs != nullptr) watch_gradients(region, *outputs);
  Results results;
  if (phase == Phase::forward && outputs != nullptr) {
    results = storage_addresses(*outputs);
    if (trial_.tracing == Tracing::full) {
      recorder_.region(region).outputs = tracer_.values_of(*outputs);
    }
  }
  close_span(outputs == nullptr, results);
}

void Probe::begin_backward(bool chosen) {
  follow_functions();
  // The caller's line is unknown, so use that of the last region, which the backward meets first.
  recorder_.begin_backward(chosen ? std::optional(last_site_) : std::nullopt);
  ++backwards_;
}

void Probe::end_backward() {
  --backwards_;
  while (spans_.back().backwards > backwards_) close_span(std::uncaught_exceptions() > 0, {});
  recorder_.end_backward();
}

void Probe::enter(const torch::nn::Module& module, at::Tensor& /*input*/) {
  follow_functions();
  if (const int index = tree_.index_of(module); index >= 0) enter_module(index);
}

void Probe::leave(const torch::nn::Module& module, const Tensors* outputs) {
  if (tree_.index_of(module) >= 0) leave_module(outputs == nullptr);
}

void Probe::enter_module(int module) {
  modules_.push_back(module);
  recorder_.enter(module);
}

void Probe::leave_module(bool raised) {
  end_function(raised);
  modules_.pop_back();
  recorder_.leave(raised);
}

void Probe::within_module(int module, const std::function<void()>& body) {
  int parent = tree_.modules[module].parent;
  while (parent > 0 && parent != modules_.back() &&
         tree_.modules[parent].kind == ModuleKind::list) {
    parent = tree_.modules[parent].parent;
  }
  if (parent >= 0 && parent != modules_.back()) {
    return within_module(parent, [&] { within_module(module, body); });
  }
  enter_module(module);
  try {
    body();
  } catch (...) {
    leave_module(/*raised=*/true);
    throw;
  }
  leave_module(/*raised=*/false);
}

/// A module that is not run through call() still shows by the operators that take its weights.
int Probe::unannounced_module(const Operator& call) const {
  for (const c10::IValue& value : call.values()) {
    const Tree::Leaf* leaf = value.isTensor() ? tree_.find(value.toTensor()) : nullptr;
    for (int module = leaf == nullptr ? -1 : leaf->module; module >= 0;) {
      module = tree_.modules[module].parent;
      if (module == modules_.back()) return leaf->module;
    }
  }
  return -1;
}

void Probe::run(Operator& call) {
  const auto plain = [&] {
    tuner_.adapt(call);
    trial_.float64 ? run_in_float64(call) : call.run();
  };
  follow_functions();
  const OpenSpan span = spans_.back();
  // What else runs in a backward is one of autograd's own formulas.
  if (opening_ || backwards_ != span.backwards) return plain();
  const auto traced = [&] {
    trial_.tracing == Tracing::off ? plain() : tracer_.trace(call, plain);
  };
  // A custom Function's own formula may read a weight, which is no call of its module.
  const bool formula = span.function && span.is_recompute && !c10::GradMode::is_enabled();
  const int module = formula ? -1 : unannounced_module(call);
  module < 0 ? traced() : within_module(module, traced);
  if (span.function) ran_in_function(call);
}

}  // namespace gradparity::native
