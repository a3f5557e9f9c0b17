#pragma once

#include <map>
#include <vector>

#include "diagnosis/context.h"

namespace gradparity {

/// Gives the findings of one subject's failed cases their causes, places and remedies. A failure is
/// analysed in the simplest mode that has it, and each mode once. The remedy is then tried in the
/// case itself. docs/diagnosis.md has the method.
class Diagnoser {
 public:
  /// Never throws: if diagnosis fails, the verdict stands and the case gets a note.
  void operator()(TrialCache& trials, const Trial& trial, CaseResult& result);

 private:
  struct Analysis {
    std::set<Kind> kinds;
    std::vector<Diagnosis> chain;  ///< Each fix includes those before it.
  };

  const Analysis& analyze(TrialCache& trials, const Trial& trial);
  /// State drifts alike in every variant and tuning, so one analysis can serve them all.
  bool restoring_is_enough(TrialCache& trials, const Trial& trial, CaseResult& result);
  void diagnose(TrialCache& trials, const Trial& trial, CaseResult& result);

  std::map<Trial, Analysis> analyses_;
};

}  // namespace gradparity
