#include "judging/region_signal.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "judging/deltas.h"
#include "judging/structure.h"
#include "judging/trace.h"

namespace gradparity {
namespace {

bool only_zeros_inside(const Observation& run, const GradientStats& found) {
  std::set<std::string> inside;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) {
      if (call.backward || is_in_region(step, call.span)) inside.insert(run.path(call.module));
    }
  }
  const auto checkpointed = [&](const std::string& name) {
    return inside.contains(parent_of(name));
  };
  return std::ranges::any_of(found.zero, checkpointed) &&
         std::ranges::none_of(found.non_zero, checkpointed);
}

}  // namespace

std::optional<std::string> region_without_signal(const Run& checkpointed) {
  // Regions that run the same module from the same line count as one, such as chunks of a loss.
  std::map<std::tuple<int, int, Site>, OutputGradient> strongest;
  for (const Observation& rank : checkpointed.ranks) {
    for (const StepRecord& step : rank.steps) {
      for (const Region& region : step.regions) {
        if (!region.is_checkpoint() && !region.bypassed) continue;
        OutputGradient& gradient = strongest[{block_of(step, region), region.module, region.site}];
        gradient = std::max(gradient, region.output_gradient);
      }
    }
  }
  for (const auto& [place, gradient] : strongest) {
    const auto& [block, caller, site] = place;
    if (gradient != OutputGradient::zero) continue;
    return fmt::format("the region {} {}", block == caller ? "in" : "around",
                       describe_module(checkpointed.main(), block));
  }
  return {};
}

std::optional<std::string> lack_of_signal(const Run& control, const Run& checkpointed) {
  const GradientStats found = signal(control);
  if (!found.finite) return "the control's loss or gradients are not finite";
  // An optimizer that steps from a hook leaves no gradient, and shows in the weights instead.
  const bool weights_changed =
      std::ranges::any_of(control.main().steps, [](const StepRecord& step) {
        return std::ranges::contains(step.tensors, Role::weight, &Snapshot::role);
      });
  if (found.non_zero.empty() && !(found.zero.empty() && weights_changed)) {
    return "no gradient carries a signal: each is zero or absent";
  }
  if (const auto region = region_without_signal(checkpointed)) {
    return fmt::format(
        "no gradient carries a signal through {}: it got only zeros in {} steps, so "
        "give it a batch or a loss weight that makes it count",
        *region, checkpointed.main().steps.size());
  }
  if (only_zeros_inside(checkpointed.main(), found)) {
    return "no gradient carries a signal: each one inside the regions is zero";
  }
  return {};
}

}  // namespace gradparity
