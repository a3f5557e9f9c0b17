#pragma once

#include <map>
#include <set>
#include <string>

#include "engine/deltas.h"
#include "engine/observation.h"
#include "engine/trial.h"

namespace gradparity {

/// Runs trials of one subject, each from a fresh start. It survives whatever the subject does.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual Run run(const Trial& trial) = 0;
};

/// What the experiments made of a case's differing tensors.
struct Explanation {
  std::set<Key> faults;
  std::string proof;    ///< How the faults were told from rounding.
  std::string doubt;    ///< Set if some differences can be shown to be neither.
  std::string cleared;  ///< With no faults and no doubt: the tests that showed it.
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
