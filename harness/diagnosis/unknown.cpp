#include <fmt/format.h>

#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"

namespace gradparity::detectors {

Diagnosis untraceable(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(context.failed)};
  if (!context.run().failure) {
    found.evidence = {"The process left no trace. Its output may show where it was."};
    return found;
  }
  found.evidence = {"It raises while checkpointing is switched on, before any step."};
  if (Attempt wrapped = context.attempt_wrapped_blocks()) {
    found.cause = Cause::switch_raises;
    found.site = context.run().failure->site;
    found.fix = std::move(wrapped);
    found.remedies = remedies::wrap_blocks(
        context, "Do not call the enable method, and put torch's checkpoint around each block.");
  }
  return found;
}

Diagnosis unknown(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(context.failed)};
  if (!context.failed_interventions.empty()) {
    found.evidence.push_back(
        fmt::format("It still fails {}.", fmt::join(context.failed_interventions, "; ")));
  }
  return found;
}

}  // namespace gradparity::detectors
