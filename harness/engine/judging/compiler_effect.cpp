#include "judging/compiler_effect.h"

#include <fmt/core.h>

#include "recording/thresholds.h"

namespace gradparity {

bool compiler_removed(const MatmulCounts& run, const MatmulCounts& control) {
  return run.traced > control.traced &&
         thresholds::kMostJoinedMatmuls * (run.optimised - control.optimised) <
             run.traced - control.traced;
}

void judge_compiler(const MatmulCounts& run, const MatmulCounts& control, Effect& effect) {
  const std::string counts =
      fmt::format("the optimised HLO has {} matrix products, against {} without checkpointing",
                  run.optimised, control.optimised);
  if (compiler_removed(run, control)) {
    effect.findings.push_back(
        {.kind = Kind::ineffective,
         .message = "the compiler removed the recomputation: " + counts,
         .evidence = {fmt::format("Before it is optimised, the pass has {} against {}.", run.traced,
                                  control.traced)}});
  } else if (run.traced <= control.traced) {
    effect.doubt = "the regions recompute no matrix product, so the HLO cannot show their effect";
  } else {
    effect.notes.push_back(counts);
  }
}

}  // namespace gradparity
