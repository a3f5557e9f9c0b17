#include <fmt/format.h>

#include "diagnosis/clues.h"
#include "diagnosis/suspects.h"

namespace gradparity::suspects {

Diagnosis untraceable(Inquiry& inquiry) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(inquiry.failed)};
  if (!inquiry.run().failure) {
    found.evidence = {"The process left no trace. Its output may show where it was."};
    return found;
  }
  found.evidence = {"It raises while checkpointing is switched on, before any step."};
  if (Attempt wrapped = inquiry.attempt(with(inquiry.trial, Intervention::wrap_blocks), "")) {
    found.cause = Cause::switch_raises;
    found.site = inquiry.run().failure->site;
    found.cure = std::move(wrapped);
    found.remedy = "Leave the switch alone, and put torch's checkpoint around each block.";
  }
  return found;
}

Diagnosis unknown(Inquiry& inquiry) {
  Diagnosis found{.cause = Cause::unknown, .kinds = kinds_of(inquiry.failed)};
  if (inquiry.value_kinds().empty()) return found;
  const Observation& trace = inquiry.trace();
  auto divergence = recomputation_divergence(trace, Sought::values);
  if (!divergence) {
    divergence =
        forward_divergence(inquiry.trace(control_of(inquiry.trial)), trace, Sought::values);
  }
  if (const int index = culprit_region(inquiry); index >= 0) {
    const StepRecord& step = inquiry.run().steps.front();
    const Region& region = step.regions[index];
    found.module = trace.path(block_of(step, region));
    found.site = region.site;
    found.evidence.push_back(fmt::format("It fails when {} is the only one checkpointed.",
                                         region_words(inquiry.run(), step, region)));
  }
  if (divergence) {
    found.module = trace.path(divergence->op().module);
    found.site = divergence->op().site;
    found.evidence.push_back(sentence(describe(*divergence, trace)));
  } else if (!inquiry.has(Kind::crash)) {
    found.evidence.emplace_back("Every traced value is the same on both sides.");
  }
  if (runs_reentrant(inquiry.run())) {
    if (Attempt other = inquiry.attempt_non_reentrant(); other.result.status == Status::pass) {
      found.cure = std::move(other);
      found.remedy = "Use non-reentrant checkpointing.";
    }
  }
  if (!inquiry.in_vain.empty()) {
    found.evidence.push_back(fmt::format("It still fails {}.", fmt::join(inquiry.in_vain, "; ")));
  }
  return found;
}

}  // namespace gradparity::suspects
