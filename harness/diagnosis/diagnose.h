#pragma once

#include <map>
#include <vector>

#include "cases/request.h"
#include "diagnosis/context.h"
#include "diagnosis/verification.h"

namespace gradparity {

/// Gives the findings of one subject's failed cases their facts, causes, places, remedies and
/// scripts. A failure is analysed in the simplest mode that has it, and each mode once. The remedy
/// is then tried in the case itself. docs/diagnosis.md has the method.
class Diagnoser {
 public:
  explicit Diagnoser(std::string subject = "", Options options = {})
      : subject_(std::move(subject)), options_(std::move(options)) {}

  /// Never throws: if diagnosis fails, the verdict stands and the case gets a note.
  void operator()(TrialCache& trials, const Trial& trial, CaseResult& result);

 private:
  struct Analysis {
    std::set<Kind> kinds;
    std::vector<Diagnosis> chain;  ///< Each fix includes those before it.
    Verification remedies;
    std::string script;
  };

  const Analysis& analyze(TrialCache& trials, const Trial& trial);
  /// What the analysis of a simpler mode says of this trial, or nothing if it fails otherwise.
  std::optional<Analysis> carry_over(TrialCache& trials, const Analysis& simpler,
                                     const Trial& trial, const CaseResult& result);
  /// The analysis of the simplest mode that has the failure, if it holds for this case too.
  std::optional<Analysis> in_simplest_mode(TrialCache& trials, const Trial& trial,
                                           const CaseResult& result);
  /// The causes are sought in eager mode if the failure shows there. Remedies are run compiled.
  Analysis analyze_compiled(TrialCache& trials, const Trial& trial, const CaseResult& result);
  void diagnose(TrialCache& trials, const Trial& trial, CaseResult& result);

  std::string subject_;
  Options options_;
  std::map<Trial, Analysis> analyses_;
};

/// The text of that line, or nothing if it cannot be read.
std::string source_line(const std::string& path, int line);

}  // namespace gradparity
