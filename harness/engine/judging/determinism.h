#pragma once

#include "judging/trial_cache.h"

namespace gradparity {

/// Asks for deterministic algorithms alone, until the subject uses an operator that has none.
class DeterministicRunner : public Runner {
 public:
  explicit DeterministicRunner(Runner& runner) : runner_(runner) {}

  Run run(const Trial& trial) override;

 private:
  Runner& runner_;
  bool warn_only_ = false;
};

}  // namespace gradparity
