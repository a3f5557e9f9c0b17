#pragma once

#include <map>

#include "judging/deltas.h"
#include "recording/trial.h"

namespace gradparity {

/// The trial with its loss scaled, which changes the roundings of the backward and nothing else.
Trial with_scaled_loss(Trial trial, int sample);

/// The trial with its weights moved by a roundoff, which changes the roundings of the forward.
Trial with_moved_weights(Trial trial, int sample, double roundoff);

/// How far each tensor has differed between a control and other runs of it.
class Noise {
 public:
  /// A run that failed adds nothing.
  void add(const Run& control, const Run& rerun);

  [[nodiscard]] int runs() const { return runs_; }

  /// The largest error of this tensor in its own step and rank.
  [[nodiscard]] double largest(const Key& key) const;
  /// The largest error of this tensor in any step and rank.
  [[nodiscard]] double largest_anywhere(const Key& key) const;
  /// The largest error that those samples can account for; see thresholds.h.
  [[nodiscard]] double limit(const Key& key) const;

 private:
  struct Range {
    double smallest = 0;
    double largest = 0;
  };
  std::map<Key, Range> ranges_;
  int runs_ = 0;
};

}  // namespace gradparity
