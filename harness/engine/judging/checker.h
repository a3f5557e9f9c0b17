#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cases/request.h"
#include "judging/survey.h"
#include "judging/trial_cache.h"
#include "reports/result.h"

namespace gradparity {

/// Gives the findings of a failed case their causes.
using Diagnose = std::function<void(TrialCache&, const Trial&, CaseResult&)>;

/// Checks the cases of one subject.
class Checker {
 public:
  /// Surveys the subject, to learn its structure, how it checkpoints and whether it runs at all.
  Checker(Runner& runner, Diagnose diagnose, const Options& options = {});
  Checker(Runner& runner, Diagnose diagnose, const Options& options, Survey survey);

  /// The subject's class, size and notes, with no cases.
  [[nodiscard]] const ModelResult& model() const { return model_; }

  [[nodiscard]] const Configuration& configuration() const { return configuration_; }

  /// Cases that share a control should come one after another.
  CaseResult check(const Mode& mode);

 private:
  /// The trial for a mode, set up so that its control runs if anything can make it.
  Trial calibrate_trial(const Mode& mode, std::vector<std::string>& notes);
  Trial with_usable_control(const Trial& trial, std::vector<std::string>& notes);
  bool control_is_usable(Trial& trial);
  std::optional<CaseResult> skipped_result_for(const Trial& trial);
  void describe_run(const Trial& trial, CaseResult& result);
  CaseResult decide(const Mode& mode);

  TrialCache trials_;
  Diagnose diagnose_;
  std::string deepspeed_config_;
  int ranks_;
  ModelResult model_;
  std::optional<CaseResult> skipped_result_;  ///< Every case's result, if the subject cannot run.
  Layout layout_;
  Configuration configuration_;
  bool compiles_itself_ = false;
  int batches_ = 0;
  std::vector<std::string> survey_notes_;
  std::vector<std::string> repeated_;
  bool finite_ = true;
  double largest_gradient_ = 0;
};

/// The result of a case that a failure keeps from being judged.
CaseResult skipped_result(const Failure& failure, const std::string& reason);

}  // namespace gradparity
