#pragma once

#include <string>
#include <vector>

#include "judging/trial_cache.h"
#include "reports/result.h"

namespace gradparity {

/// Whether the change under test, such as checkpointing, took effect. Only `confirmed` can pass.
struct Effect {
  enum class Outcome { unmeasured, confirmed, absent, unsupported };
  Outcome outcome = Outcome::unmeasured;
  std::string reason;             ///< For any outcome but `confirmed`.
  std::vector<Finding> findings;  ///< Other faults in how it ran, such as `mode_ignored`.
  std::vector<std::string> notes;
};

/// Two trials that must train alike, and the effect that the second must show.
struct Comparison {
  Trial baseline;
  Trial candidate;
  Effect (*check_effect)(TrialCache&, const Comparison&) = nullptr;
  /// False for a port. Its operators cannot be laid beside the baseline's, it may keep constants in
  /// another dtype, and it has a rounding of its own.
  bool same_code = true;

  /// The same with `change(trial)` applied to both trials.
  [[nodiscard]] Comparison on_both_sides(const auto& change) const {
    Comparison changed = *this;
    change(changed.baseline);
    change(changed.candidate);
    return changed;
  }

  /// Runs the baseline, and then the candidate unless that failed.
  bool runs(TrialCache& trials) const {
    return !trials.run(baseline).failure && !trials.run(candidate).failure;
  }

  std::vector<Delta> compare(TrialCache& trials) const {
    const Run& first = trials.run(baseline);
    return deltas(first, trials.run(candidate));
  }
};

/// A trial against a second run of itself.
inline Comparison against_repeat(const Trial& trial, int repeat = 1) {
  Comparison repeated{trial, trial};
  repeated.candidate.repeat = repeat;
  return repeated;
}

/// Whether a second run gives the same losses and gradients, bit for bit.
inline bool repeats_exactly(TrialCache& trials, const Trial& trial) {
  return same_results(trials.run(trial), trials.run(against_repeat(trial).candidate));
}

}  // namespace gradparity
