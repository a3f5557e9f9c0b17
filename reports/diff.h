#pragma once

#include <string>
#include <vector>

#include "reports/result.h"

namespace gradparity {

/// What became of a case, with what needs attention first.
enum class Shift {
  broke,          ///< It fails, and did not before; it may be new.
  changed_cause,  ///< It fails in both, with other causes.
  lost,           ///< It was judged, and now it is not; or it newly ends in error or inconclusive.
  fixed,          ///< It failed, and now it passes.
  other,          ///< Any other change of status.
  added,
  removed
};

/// The cases of one subject that changed in the same way.
struct CaseChange {
  Shift shift = Shift::other;
  std::string subject;
  std::string before;  ///< "pass", "fail (frozen-inputs)" or "not run".
  std::string after;
  std::string modes;  ///< "reentrant, lora"
  size_t cases = 0;
  std::string detail;     ///< The first of these cases' new finding or reason.
  std::string reproduce;  ///< The command for that case.
};

struct EnvironmentChange {
  std::string key;
  std::string before;  ///< "absent" where one run does not have the key.
  std::string after;
};
std::vector<EnvironmentChange> environment_changes(const Report& before, const Report& after);

struct Diff {
  std::vector<EnvironmentChange> environment;
  std::vector<CaseChange> changes;  ///< In the order of Shift, then of subjects.
  size_t compared = 0;              ///< Cases that both runs judged.
};

/// Pairs cases by subject and mode. Expectations play no part.
Diff diff(const Report& before, const Report& after);

/// For the terminal. Ends in a newline.
std::string diff_text(const Diff& changes, bool colour);

/// 1 if a case broke or changed its cause; else 3 if one was lost or none was compared; else 0.
int exit_status(const Diff& changes);

}  // namespace gradparity
