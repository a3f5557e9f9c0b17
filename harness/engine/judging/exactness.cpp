#include "judging/exactness.h"

#include <algorithm>
#include <cstring>

#include "judging/trace.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

/// False for a loss that fits a 16-bit dtype, since two such losses could be equal by chance.
bool is_fine(const Snapshot& loss) {
  uint32_t low = 0;
  std::memcpy(&low, loss.bytes.data(), std::min(sizeof low, loss.bytes.size()));
  return loss.type.bits >= 32 && (low & thresholds::kBitsBeyondFloat16) != 0;
}

}  // namespace

bool replays_exactly(const Run& control, const Run& run) {
  for (size_t rank = 0; rank < run.ranks.size(); ++rank) {
    if (own_function(run.ranks[rank], control.ranks[rank]) != nullptr) return false;
    for (const StepRecord& step : run.ranks[rank].steps) {
      const auto coarse = [](const Snapshot& snapshot) {
        return snapshot.role == Role::loss && !is_fine(snapshot);
      };
      const auto same = [&](const Span& span) {
        const Region& region = step.regions[span.region];
        return !span.is_recompute || !region.is_checkpoint() ||
               (span.result != 0 && region.span >= 0 &&
                span.result == step.spans[region.span].result);
      };
      const auto outside_regions = [](const Call& call) { return call.backward && call.span < 0; };
      if (std::ranges::any_of(step.tensors, coarse) || !std::ranges::all_of(step.spans, same) ||
          std::ranges::any_of(step.calls, outside_regions)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace gradparity
