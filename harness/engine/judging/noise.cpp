#include "judging/noise.h"

#include <algorithm>
#include <cmath>

#include "recording/thresholds.h"

namespace gradparity {

Trial with_scaled_loss(Trial trial, int sample) {
  trial.jitter = sample;
  return trial;
}

Trial with_moved_weights(Trial trial, int sample, double roundoff) {
  trial.weight_jitter = roundoff;
  trial.weight_jitter_seed = sample;
  return trial;
}

void Noise::add(const Run& control, const Run& rerun) {
  if (rerun.failure) return;
  ++runs_;
  for (const Delta& delta : deltas(control, rerun)) {
    const double error = delta.difference.error_norm;
    Range& range = ranges_.try_emplace(delta.key, Range{error, error}).first->second;
    range = {std::min(range.smallest, error), std::max(range.largest, error)};
  }
}

double Noise::largest(const Key& key) const {
  const auto found = ranges_.find(key);
  return found == ranges_.end() ? 0 : found->second.largest;
}

double Noise::largest_anywhere(const Key& key) const {
  double found = 0;
  for (auto entry = ranges_.lower_bound({key.role, key.name});
       entry != ranges_.end() && entry->first.role == key.role && entry->first.name == key.name;
       ++entry) {
    found = std::max(found, entry->second.largest);
  }
  return found;
}

double Noise::limit(const Key& key) const {
  if (largest(key) == 0) return 0;
  const Range& range = ranges_.at(key);
  const double margin = range.smallest == 0 ? thresholds::kWidestMargin
                                            : thresholds::kNarrowestMargin *
                                                  std::sqrt(range.largest / range.smallest);
  return std::min(margin, thresholds::kWidestMargin) * range.largest;
}

}  // namespace gradparity
