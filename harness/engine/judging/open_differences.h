#pragma once

#include <cmath>
#include <vector>

#include "judging/comparison.h"

namespace gradparity {

inline constexpr const char* kTooNoisy =
    "the two sides differ by far more than one rounding, and so does each from itself when its "
    "weights are rounded another way";

inline bool is_gradient(const Delta& delta) { return delta.key.role == Role::gradient; }
inline bool every_difference(const Delta& /*delta*/) { return true; }

/// The norms of one tensor's error and noise in an experiment, and of the tensor itself.
struct Sizes {
  double error = 0;
  double noise = 0;
  double tensor = 0;
};

/// The differences that may still be rounding. Each experiment takes out those that it shows to be
/// faults, or that it cannot decide.
struct OpenDifferences {
  std::vector<Delta> open;
  double roundoff = 0;  ///< Of the coarsest dtype in which the trials compute.
  Explanation explanation;
  /// Noise is sampled only until one difference is a fault beyond doubt. The rest are then dropped.
  bool may_stop_early = false;

  bool any(const auto& matches) const { return std::ranges::any_of(open, matches); }

  /// Halfway between one rounding of the largest tensor and its own size, on a logarithmic scale.
  [[nodiscard]] double beyond_rounding() const {
    double largest = 0;
    for (const Delta& delta : open) largest = std::max(largest, delta.difference.reference_norm);
    return std::sqrt(roundoff) * largest;
  }

  /// Measures the `chosen` difference that has the largest ratio of error to noise.
  Measurement measure(Experiment experiment, const auto& chosen, const auto& sizes_of) const {
    Measurement worst{experiment};
    double worst_ratio = -1;
    for (const Delta& delta : open) {
      if (!chosen(delta)) continue;
      const Sizes sizes = sizes_of(delta);
      const double ratio = sizes.error == 0 ? 0 : sizes.error / sizes.noise;
      if (ratio <= worst_ratio) continue;
      const double scale = sizes.tensor > 0 ? sizes.tensor : std::max(sizes.error, 1e-300);
      worst_ratio = ratio;
      worst.tensor = delta.key.name;
      worst.error = std::isinf(sizes.error) ? sizes.error : sizes.error / scale;
      worst.noise = sizes.noise / scale;
    }
    return worst;
  }

  void mark_faults(Measurement proof, const auto& is_fault) {
    const auto take = [&](const Delta& delta) {
      return is_fault(delta) && explanation.faults.insert(delta.key).second;
    };
    proof.passed = false;
    if (std::erase_if(open, take) > 0) explanation.measurements.push_back(std::move(proof));
  }

  void mark_inconclusive(const std::string& reason, const auto& is_undecided) {
    if (std::erase_if(open, is_undecided) > 0 && !explanation.undecided)
      explanation.undecided = reason;
  }

  /// Records that the differences which are left have passed an experiment.
  void mark_passed(Measurement measurement) {
    if (!open.empty()) explanation.measurements.push_back(std::move(measurement));
  }
};

}  // namespace gradparity
