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

  explicit operator bool() const { return !fixed.empty(); }
};

/// A cause with its place and its evidence.
struct Diagnosis {
  Cause cause = Cause::unknown;
  std::string module;
  Site site;
  std::vector<std::string> evidence;
  std::string remedy;  ///< What `fix` did, in words. Empty for the catalogue's advice.
  std::optional<Attempt> fix;
  std::set<Kind> kinds;  ///< The findings that it explains, besides those that `fix` removed.

  [[nodiscard]] bool explains(Kind kind) const {
    return kinds.contains(kind) || (fix && fix->fixed.contains(kind));
  }
};

/// One failing case, and the experiments that detectors can ask for.
class DiagnosisContext {
 public:
  DiagnosisContext(TrialCache& trials, Trial trial, CaseResult failed)
      : trials(trials), trial(std::move(trial)), failed(std::move(failed)) {}

  [[nodiscard]] bool has(Kind kind) const;
  /// The kinds of its findings that concern values, and not whether checkpointing ran.
  [[nodiscard]] std::set<Kind> value_kinds() const;

  /// The failing run, with no trace.
  const Observation& run() { return trials.run(trial).main(); }
  /// A full trace of `of`, run in one process, which stands for every rank.
  const Observation& trace(Trial of);
  const Observation& trace() { return trace(trial); }
  /// A trace that records the lines that write to the external state with these names.
  const Observation& writes(const std::vector<std::string>& names);

  /// `change` completes the sentence "It still fails ...".
  Attempt attempt(const Trial& changed, const std::string& change);
  /// With torch's non-reentrant checkpoint, whatever the subject passes or brings.
  Attempt attempt_non_reentrant();

  TrialCache& trials;
  const Trial trial;
  const CaseResult failed;
  std::vector<std::string> failed_interventions;  ///< The changes that fixed nothing.
};

std::set<Kind> kinds_of(const CaseResult& result);

/// The findings of `before` that `after` no longer has, or has for fewer tensors. None if `after`
/// was not judged, or only traded one fault for a worse one.
std::set<Kind> fixed(const CaseResult& before, const CaseResult& after);

}  // namespace gradparity
