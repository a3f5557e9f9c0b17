#include "engine/compiler.h"

#include <fmt/core.h>

#include "engine/thresholds.h"

namespace gradparity {

int64_t count_products(std::string_view hlo) {
  int64_t count = 0;
  // A backend may hand a product to its own library, as a custom call.
  for (const std::string_view mark :
       {" dot(", " convolution(", "_target=\"__onednn$matmul", "_target=\"__onednn$convolution",
        "_target=\"__cublas", "_target=\"__cudnn$conv"}) {
    for (size_t at = hlo.find(mark); at != hlo.npos; at = hlo.find(mark, at + 1)) ++count;
  }
  return count;
}

bool compiler_removed(const Products& run, const Products& control) {
  return run.traced > control.traced &&
         thresholds::kMostJoinedMatmuls * (run.optimised - control.optimised) <
             run.traced - control.traced;
}

void judge_compiler(const Products& run, const Products& control, Effect& effect) {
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
