#include <fmt/format.h>

#include "diagnosis/detectors.h"
#include "diagnosis/trace_queries.h"

namespace gradparity::detectors {

Diagnosis untraceable(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(context.failed)};
  if (!context.run().failure) {
    found.evidence = {"The process left no trace. Its output may show where it was."};
    return found;
  }
  found.evidence = {"It raises while checkpointing is switched on, before any step."};
  if (Attempt wrapped = context.attempt(with(context.trial, Intervention::wrap_blocks), "")) {
    found.cause = Cause::switch_raises;
    found.site = context.run().failure->site;
    found.fix = std::move(wrapped);
    found.remedy = "Do not call the enable method, and put torch's checkpoint around each block.";
  }
  return found;
}

Diagnosis unknown(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(context.failed)};
  if (context.value_kinds().empty()) return found;
  const Observation& trace = context.trace();
  auto divergence = recomputation_divergence(trace, Sought::values);
  if (!divergence) {
    divergence =
        forward_divergence(context.trace(control_of(context.trial)), trace, Sought::values);
  }
  if (const int index = faulty_region(context); index >= 0) {
    const StepRecord& step = context.run().steps.front();
    const Region& region = step.regions[index];
    found.module = trace.path(block_of(step, region));
    found.site = region.site;
    found.evidence.push_back(fmt::format("It fails when {} is the only one checkpointed.",
                                         describe_region(context.run(), step, region)));
  }
  if (divergence) {
    found.module = trace.path(divergence->op().module);
    found.site = divergence->op().site;
    found.evidence.push_back(sentence(describe(*divergence, trace)));
  } else if (!context.has(Kind::crash)) {
    found.evidence.emplace_back("Every traced value is the same on both sides.");
  }
  if (runs_reentrant(context.run())) {
    if (Attempt other = context.attempt_non_reentrant(); other.result.status == Status::pass) {
      found.fix = std::move(other);
      found.remedy = "Use non-reentrant checkpointing.";
    }
  }
  if (!context.failed_interventions.empty()) {
    found.evidence.push_back(
        fmt::format("It still fails {}.", fmt::join(context.failed_interventions, "; ")));
  }
  return found;
}

}  // namespace gradparity::detectors
