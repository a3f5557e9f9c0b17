#include <c10/core/GradMode.h>
#include <gradparity/call.h>
#include <gradparity/checkpoint.h>
#include <gradparity/observer.h>

#include <algorithm>
#include <atomic>

#include "replay.h"

namespace gradparity {
namespace {

using namespace detail;

std::atomic<RegionObserver*> installed_region_observer = nullptr;
std::atomic<ModuleObserver*> installed_module_observer = nullptr;
std::atomic<std::uint64_t> regions_made = 0;

Tensors forward_without_graph(const CheckpointCall& region, const Tensors& inputs) {
  // The autocast cache is off here. Before torch 2.12, a cast that is cached under no_grad has no
  // graph, so a later use of it would give the weight no gradient.
  AutocastState uncached = AutocastState::current();
  uncached.cache = false;
  const AutocastScope autocast(uncached);
  const c10::AutoGradMode grad_mode(false);
  return run(region, Phase::forward, inputs);
}

Tensors input_gradients(const Replay& replay, const std::vector<TensorMetadata>& metadata,
                        const Tensors& output_gradients) {
  if (!backward_reaches_all_leaves() || c10::GradMode::is_enabled()) {
    replay.fail(
        "a reentrant region is incompatible with autograd::grad, create_graph and a backward() "
        "that lists its inputs: use Flavour::non_reentrant");
  }
  const Tensors inputs = replay.inputs();
  const Tensors outputs = replay.recompute(inputs);
  replay.expect_same("output", metadata, outputs);

  Tensors roots;
  Tensors root_gradients;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad() || !output_gradients[i].defined()) continue;
    roots.push_back(outputs[i]);
    root_gradients.push_back(output_gradients[i]);
  }
  if (!roots.empty()) run_backward(roots, root_gradients);

  // Taken from the leaf, so that a tensor which was passed twice gets its gradient once.
  Tensors gradients;
  for (const at::Tensor& input : inputs) {
    gradients.push_back(input.requires_grad() ? std::exchange(input.mutable_grad(), {})
                                              : at::Tensor());
  }
  return gradients;
}

Tensors run_reentrant(CheckpointCall region, const Tensors& inputs) {
  if (std::ranges::none_of(inputs, [](const at::Tensor& input) { return input.requires_grad(); })) {
    TORCH_WARN_ONCE(region.site.file, ":", region.site.line,
                    ": no input of this reentrant region requires grad, so its parameters get no "
                    "gradients: use Flavour::non_reentrant");
    return forward_without_graph(region, inputs);
  }
  const auto replay = std::make_shared<const Replay>(std::move(region), inputs);
  const Tensors outputs = forward_without_graph(replay->region(), inputs);
  const std::vector<TensorMetadata> metadata(outputs.begin(), outputs.end());
  return attach_backward(inputs, outputs, [replay, metadata](const Tensors& gradients) {
    return input_gradients(*replay, metadata, gradients);
  });
}

}  // namespace

RegionObserver* observe_regions(RegionObserver* observer) {
  install_engine();
  return installed_region_observer.exchange(observer);
}

ModuleObserver* observe_modules(ModuleObserver* observer) {
  return installed_module_observer.exchange(observer);
}

RegionObserver* detail::region_observer() { return installed_region_observer; }

ModuleObserver* detail::module_observer() { return installed_module_observer; }

Tensors detail::run(const CheckpointCall& region, Phase phase, const Tensors& inputs) {
  RegionObserver* observer = installed_region_observer;
  if (observer == nullptr) return region.function(inputs);
  observer->begin(region, phase, inputs);
  Tensors outputs;
  try {
    outputs = region.function(inputs);
  } catch (...) {
    observer->end(region, phase, nullptr);
    throw;
  }
  observer->end(region, phase, &outputs);
  return outputs;
}

Tensors checkpoint(RegionFunction function, Tensors inputs, CheckpointOptions options,
                   CallSite site) {
  CheckpointCall region{++regions_made, site, std::move(function), options,
                        !c10::GradMode::is_enabled()};
  if (RegionObserver* observer = installed_region_observer) observer->plan(region, inputs);
  if (region.bypass) return run(region, Phase::forward, inputs);
  if (region.options.flavour == Flavour::reentrant) return run_reentrant(std::move(region), inputs);
  return run_non_reentrant(std::move(region), inputs);
}

}  // namespace gradparity
