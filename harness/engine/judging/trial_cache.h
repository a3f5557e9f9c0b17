#pragma once

#include <map>
#include <set>
#include <string>

#include "judging/deltas.h"
#include "recording/observation.h"
#include "recording/trial.h"
#include "reports/experiments.h"

namespace gradparity {

/// Runs trials of one subject, each from a fresh start. It survives whatever the subject does.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual Run run(const Trial& trial) = 0;
};

/// What the experiments made of the tensors on which two trials differ.
struct Explanation {
  std::set<Key> faults;
  std::vector<Measurement> measurements;  ///< In the order in which they were made.
  std::optional<std::string> undecided;   ///< Why some differences are neither rounding nor faults.
  std::vector<std::string> notes;         ///< On experiments that could not run.
};

/// Whether the mode turns autocast on, or the subject was seen to compute in 16 bits by itself.
inline bool may_use_autocast(const Trial& trial, const Observation& seen) {
  return traits(trial.mode.precision).autocast_bits > 0 ||
         (seen.output_bits > 0 && seen.output_bits < 24);
}

/// Runs each distinct trial once, however many cases and experiments ask for it.
class TrialCache {
 public:
  explicit TrialCache(Runner& runner) : runner_(runner) {}

  /// Valid until it is forgotten. A trial that is killed from outside is run once more.
  const Run& run(const Trial& trial) {
    if (const auto found = runs_.find(trial); found != runs_.end()) return found->second;
    Run run = runner_.run(trial);
    if (run.failure && run.failure->kind == FailureKind::killed) run = runner_.run(trial);
    return runs_.emplace(trial, std::move(run)).first->second;
  }

  void forget(const Trial& trial) { runs_.erase(trial); }

  void keep_only(const auto& wanted) {
    std::erase_if(runs_, [&](const auto& entry) { return !wanted(entry.first); });
  }

  /// By a digest of both sides' tensors. Backward inside and outside autocast often give the same
  /// bits, and so does an intervention that changes nothing; they share their experiments.
  std::map<uint64_t, Explanation> explained;

 private:
  Runner& runner_;
  std::map<Trial, Run> runs_;
};

}  // namespace gradparity
