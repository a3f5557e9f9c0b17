#include "judging/compiler_effect.h"

#include <fmt/core.h>

#include "recording/thresholds.h"

namespace gradparity {

bool compiler_removed(const MatmulCounts& run, const MatmulCounts& control) {
  return run.traced > control.traced &&
         thresholds::kMostJoinedMatmuls * (run.optimised - control.optimised) <
             run.traced - control.traced;
}

Effect compiler_effect(const MatmulCounts& run, const MatmulCounts& control) {
  using enum Effect::Outcome;
  const std::string counts =
      fmt::format("the optimised HLO has {} matmuls, against {} without checkpointing",
                  run.optimised, control.optimised);
  if (compiler_removed(run, control)) {
    return {absent,
            fmt::format(
                "the compiler removed the recomputation: {}; before it is optimised, {} against {}",
                counts, run.traced, control.traced)};
  }
  if (run.traced > control.traced) return {.outcome = confirmed, .notes = {counts}};
  return {unmeasured, "the regions recompute no matmul, so the HLO cannot show their effect"};
}

}  // namespace gradparity
