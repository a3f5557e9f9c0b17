#include "judging/self_test.h"

#include <algorithm>

#include "judging/deltas.h"
#include "recording/observe.h"

namespace gradparity {

std::optional<std::string> unseen_in_self_test(const Observation& control, const Observation& run) {
  for (const Observation* side : {&control, &run}) {
    if (side->failure) return "its model raises " + side->failure->message;
  }
  const StepRecord& plain = control.steps.at(0);
  const StepRecord& step = run.steps.at(0);
  for (const RegionKind kind : every<RegionKind>()) {
    const auto recomputed = [&](const Region& region) {
      return region.kind == kind && region.recomputed;
    };
    if (std::ranges::none_of(step.regions, recomputed)) {
      return "the recomputation of a " + std::string(name(kind)) + " region was not seen";
    }
    if (kind != RegionKind::function && std::ranges::any_of(plain.regions, recomputed)) {
      return "a " + std::string(name(kind)) + " region could not be made a plain call";
    }
  }
  if (std::ranges::none_of(step.calls, &Call::backward)) return "calls of modules were not seen";
  const auto in_nested_backward = [](const auto& entry) { return entry.second.front() >= 0; };
  if (std::ranges::none_of(step.accumulations, in_nested_backward)) {
    return "the backward pass of a reentrant region was not seen";
  }
  if (!std::ranges::contains(step.regions, OutputGradient::nonzero, &Region::output_gradient)) {
    return "the gradient at the outputs of a region was not seen";
  }
  // Where allocations are not seen at all, each case says so and cannot pass.
  if (step.passes.at(0).held >= 0 && step.passes.at(0).left >= step.passes.at(0).peak) {
    return "memory is seen to be allocated, and never to be freed";
  }
  const auto wrong = [](const Delta& delta) {
    return delta.key.role == Role::gradient && delta.relation == Relation::differs;
  };
  if (std::ranges::none_of(deltas({{control}}, {{run}}), wrong))
    return "a known wrong gradient was not seen";
  return {};
}

std::optional<std::string> run_self_test(Host& host) {
  try {
    host.open_self_test();
  } catch (const HostError& error) {
    return "its model cannot be built: " + error.failure.message;
  }
  Progress progress;
  const Trial trial{.mode = {Checkpoint::as_configured}, .checkpointing = true, .steps = 1};
  const Observation control = observe(host, control_of(trial), {}, progress);
  return unseen_in_self_test(control,
                             control.failure ? control : observe(host, trial, {}, progress));
}

}  // namespace gradparity
