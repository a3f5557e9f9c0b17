#pragma once

#include <map>
#include <set>

#include "engine/observation.h"
#include "engine/trial.h"

namespace gradparity {

/// Runs trials of one subject, each from a fresh start. It survives whatever the subject does.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual Run run(const Trial& trial) = 0;
};

/// Runs each distinct trial once, however many cases and experiments ask for it.
class Lab {
 public:
  explicit Lab(Runner& runner) : runner_(runner) {}

  /// Valid until it is forgotten.
  const Run& run(const Trial& trial) {
    const auto found = runs_.find(trial);
    return found != runs_.end() ? found->second
                                : runs_.emplace(trial, runner_.run(trial)).first->second;
  }

  void forget_checkpointed() {
    std::erase_if(runs_, [](const auto& entry) { return entry.first.checkpointing; });
  }
  void forget() { runs_.clear(); }

  /// By a digest of both sides' tensors, the tests that showed a difference to be rounding.
  /// Backward inside and outside autocast often give the same bits, and share these experiments.
  std::map<uint64_t, std::string> cleared;

 private:
  Runner& runner_;
  std::map<Trial, Run> runs_;
};

}  // namespace gradparity
