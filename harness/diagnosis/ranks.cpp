#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/structure.h"
#include "judging/verdict.h"

namespace gradparity::detectors {
namespace {

constexpr size_t kMostUsesShown = 4;

/// The region whose backward made an accumulation, or null for the outer backward.
const Region* region_of(const StepRecord& step, int span) {
  return span < 0 ? nullptr : &step.regions[step.spans[span].region];
}

Found reduced_twice(DiagnosisContext& context, const Trial& alone) {
  const Observation& trace = context.trace();
  const Observation& control = context.trials.run(control_of(alone)).main();
  if (trace.steps.empty() || control.steps.empty()) return {};
  const StepRecord& step = trace.steps.back();
  const std::vector<std::string> repeated = accumulated_repeatedly(step, control.steps.back());
  if (repeated.empty()) return {};
  const std::string& parameter = repeated.front();
  const std::vector<int>& spans = step.accumulations.at(parameter);
  Diagnosis found{Cause::reduced_twice, parent_of(parameter)};
  std::vector<std::string> uses;
  for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
    const Region* region = region_of(step, *span);
    if (region != nullptr && found.site.file.empty()) found.site = region->site;
    if (uses.size() == kMostUsesShown) continue;
    uses.push_back(region == nullptr ? "outside every region"
                                     : "in " + describe_region(trace, step, *region));
  }
  found.evidence = {fmt::format("The gradient of {} is accumulated {} times in one backward: {}{}.",
                                parameter, spans.size(), fmt::join(uses, ", "),
                                spans.size() > uses.size() ? " and more" : "")};
  if (repeated.size() > 1) {
    found.evidence.push_back(
        fmt::format("{} parameters are accumulated more than once.", repeated.size()));
  }
  return found;
}

Found unused_search(DiagnosisContext& context) {
  if (!traits(context.trial.mode.parallel).finds_unused &&
      !context.description().facts.finds_unused)
    return {};
  const Observation& trace = context.trace();
  for (const StepRecord& step : trace.steps) {
    for (const auto& [parameter, spans] : step.accumulations) {
      const Region* region = region_of(step, spans.front());
      if (region == nullptr) continue;
      return Diagnosis{Cause::unused_search,
                       trace.path(region->module),
                       region->site,
                       {fmt::format("{} gets its gradient only inside {}, which is reentrant.",
                                    parameter, describe_region(trace, step, *region))}};
    }
  }
  return {};
}

}  // namespace

Found wrapper(DiagnosisContext& context) {
  // A training command creates its own distributed wrapper, which no experiment can remove.
  const bool own_wrapper = context.trial.mode.parallel == Parallel::none;
  if ((own_wrapper && context.trials.run(context.trial).ranks.size() == 1) ||
      context.value_kinds().empty())
    return {};
  Trial alone = context.trial;
  alone.mode.parallel = Parallel::none;
  if (!own_wrapper && !judge(context.trials, against_control(alone)).findings.empty()) return {};
  Found found = reduced_twice(context, alone);
  if (!found) found = unused_search(context);
  if (!found) return {};
  found->fix = context.attempt_non_reentrant();
  if (!*found->fix) return {};
  if (!own_wrapper)
    found->evidence.emplace_back("The same case passes without the distributed wrapper.");
  found->remedies = remedies::non_reentrant(context);
  return found;
}

Found gradient_hook(DiagnosisContext& context) {
  if (context.value_kinds().empty() ||
      first_use(context.trace(), Feature::gradient_hook) == nullptr)
    return {};
  Trial alone = context.trial;
  alone.mode.parallel = Parallel::none;
  Found found = reduced_twice(context, alone);
  if (!found) return {};
  found->fix = context.attempt(with(context.trial, Intervention::no_gradient_hooks),
                               "without the hooks on parameters");
  if (!*found->fix) return {};
  for (const FeatureUse& use : context.trace().setup.features) {
    if (use.feature != Feature::gradient_hook || parent_of(use.parameter) != found->module ||
        use.site.file.empty())
      continue;
    found->evidence.push_back(
        fmt::format("The hook at {} runs each time.", describe_site(use.site)));
    found->site = use.site;
    break;
  }
  found->remedies = remedies::non_reentrant(context, ", which accumulates each gradient once");
  return found;
}

}  // namespace gradparity::detectors
