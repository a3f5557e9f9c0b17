#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/clues.h"
#include "diagnosis/suspects.h"
#include "engine/structure.h"
#include "engine/verdict.h"

namespace gradparity::suspects {
namespace {

constexpr size_t kMostUsesShown = 4;

/// The region whose backward made an accumulation, or null for the outer backward.
const Region* region_of(const StepRecord& step, int span) {
  return span < 0 ? nullptr : &step.regions[step.spans[span].region];
}

Found reduced_twice(Inquiry& inquiry, const Trial& alone) {
  const Observation& trace = inquiry.trace();
  const Observation& control = inquiry.lab.run(control_of(alone)).main();
  if (trace.steps.empty()) return {};
  const StepRecord& step = trace.steps.back();
  const std::vector<std::string> repeated = accumulated_again(step, control.steps.back());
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
                                     : "in " + region_words(trace, step, *region));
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

Found unused_search(Inquiry& inquiry) {
  if (inquiry.trial.mode.parallel != Parallel::ddp_find_unused) return {};
  const Observation& trace = inquiry.trace();
  for (const StepRecord& step : trace.steps) {
    for (const auto& [parameter, spans] : step.accumulations) {
      const Region* region = region_of(step, spans.front());
      if (region == nullptr) continue;
      return Diagnosis{Cause::unused_search,
                       trace.path(region->module),
                       region->site,
                       {fmt::format("{} gets its gradient only inside {}, which is reentrant.",
                                    parameter, region_words(trace, step, *region))}};
    }
  }
  return {};
}

}  // namespace

Found wrapper(Inquiry& inquiry) {
  if (inquiry.trial.mode.parallel == Parallel::none || inquiry.value_kinds().empty()) return {};
  Trial alone = inquiry.trial;
  alone.mode.parallel = Parallel::none;
  if (!judge(inquiry.lab, alone).findings.empty()) return {};
  Found found = reduced_twice(inquiry, alone);
  if (!found) found = unused_search(inquiry);
  if (!found) return {};
  found->cure = inquiry.attempt_non_reentrant();
  if (!*found->cure) return {};
  found->evidence.emplace_back("The same case passes without the distributed wrapper.");
  found->remedy = "Use non-reentrant checkpointing.";
  return found;
}

}  // namespace gradparity::suspects
