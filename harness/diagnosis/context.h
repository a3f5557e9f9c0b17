#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "judging/trial_cache.h"
#include "reports/result.h"

namespace gradparity {

/// A failing case, run again with one thing changed.
struct Attempt {
  Trial trial;
  CaseResult result;
  std::set<Kind> fixed;  ///< The findings that disappeared, or that now affect fewer tensors.
  std::string change;    ///< In words, such as "with the autocast cache off".

  explicit operator bool() const { return !fixed.empty(); }
};

/// A remedy that a user can paste, before it has been tried.
struct RemedyCode {
  std::string text;
  std::string code;                  ///< Python. Empty if it cannot be written for this subject.
  std::vector<std::string> globals;  ///< The global variables that the code assigns to.
  bool enables = false;  ///< The code turns checkpointing on, in the place of the usual call.
  /// For a model that does not checkpoint by itself: code that wraps its blocks, to follow `code`.
  std::string wrapping;

  bool operator==(const RemedyCode&) const = default;
};

/// A cause with its place and its evidence.
struct Diagnosis {
  Cause cause = Cause::unknown;
  std::string module;
  Site site;
  std::vector<std::string> evidence;
  std::vector<RemedyCode> remedies;  ///< Candidates, the best first.
  std::optional<Attempt> fix;        ///< The experiment that confirmed the cause.
  std::set<Kind> kinds;  ///< The findings that it explains, besides those that `fix` removed.
  std::vector<std::string> origin;  ///< To add to that of the fact.
  /// If `fix` removed faults in several places: for each, a trial in which only that one is left.
  std::vector<Trial> parts;
  std::vector<Diagnosis> others;  ///< Further places with the same cause, each with its fact.
  // Filled in for every cause alike.
  Fact fact;
  std::vector<Finding> findings;  ///< Those that it explains, once earlier causes are fixed.

  [[nodiscard]] bool explains(Kind kind) const {
    return kinds.contains(kind) || (fix && fix->fixed.contains(kind));
  }
};

/// One failing case, and the experiments that detectors can ask for.
class DiagnosisContext {
 public:
  DiagnosisContext(TrialCache& trials, Trial trial, CaseResult failed);

  [[nodiscard]] bool has(Kind kind) const;
  /// The kinds of its findings that concern values, and not whether checkpointing ran.
  [[nodiscard]] std::set<Kind> value_kinds() const;

  /// The tensors that differ by a fault.
  const std::set<Key>& faults();

  /// What the host says of the subject before any step, its SubjectCode included.
  const Observation& description();
  /// The failing run, with no trace.
  const Observation& run() { return trials.run(trial).main(); }
  /// A full trace of `of`, run in one process, which stands for every rank.
  const Observation& trace(Trial of);
  const Observation& trace() { return trace(trial); }
  /// A trace that records the lines that write to the external state with these names.
  const Observation& writes(const std::vector<std::string>& names);

  /// `change` completes the sentence "It still fails ...". An attempt with none is not reported.
  Attempt attempt(const Trial& changed, const std::string& change);
  /// With torch's non-reentrant checkpoint, whatever the subject passes or brings.
  Attempt attempt_non_reentrant();
  /// With that checkpoint around each block, in the place of the subject's own checkpointing.
  Attempt attempt_wrapped_blocks();

  TrialCache& trials;
  const Trial trial;
  const CaseResult failed;
  std::vector<std::string> failed_interventions;  ///< The changes that fixed nothing.
  /// Another fault may keep the findings as they are. With this set, an attempt also counts if the
  /// recomputation no longer differs from its forward where it did.
  bool judges_by_trace = false;

 private:
  int steps_to_fault();
  bool removes_divergence(const Trial& changed);

  std::optional<std::set<Key>> faults_;
};

std::set<Kind> kinds_of(const CaseResult& result);

/// The findings of `before` that `after` no longer has, or has for fewer tensors. None if `after`
/// was not judged, or only traded one fault for a worse one.
std::set<Kind> fixed(const CaseResult& before, const CaseResult& after);

}  // namespace gradparity
