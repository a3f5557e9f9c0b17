#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "reports/result.h"

namespace gradparity {

// A model's results, grouped so that the writers show each thing once. Pointers lead into the
// model; strings may hold users' raw text, which each writer escapes in its own way.

/// The failing cases of one model that share a cause.
struct FailureGroup {
  Cause cause = Cause::unknown;
  std::vector<const CaseResult*> cases;
  const CaseResult* example = nullptr;   ///< The case with the most informative finding.
  std::vector<const Finding*> findings;  ///< The example's first; one for each kind and place.
  std::string modes;                     ///< "10 of 40 cases: reentrant, lora"
  std::string nearest_pass;  ///< What to change in the example's mode; empty if no case passes.
  std::string expectation;   ///< How it stands against the expectations; empty without any.
  std::string remedy;        ///< From the catalogue where the finding has none.
  std::string code;          ///< The remedy for this very model, or empty.
  std::string script;        ///< The path of one that shows the failure, or empty.
  std::string proof;         ///< "verified", "verified in 2 of 8 cases" or "advice, not verified".
  bool verified = false;
  bool known = false;  ///< The expectations allow each of its cases.
};
std::vector<FailureGroup> failures(const ModelResult& model);

/// Cases with no finding that share an explanation: those that were not judged, with their reason,
/// and unexpected passes.
struct Reason {
  const CaseResult* example = nullptr;
  std::string title;  ///< "error", "known error", "unexpected pass"
  std::string text;
  std::string modes;
};
std::vector<Reason> reasons(const ModelResult& model);

/// The model's notes, then its cases'.
std::vector<std::string> notes(const ModelResult& model);

/// Whether its one case is the comparison that `gradparity port` makes, which has no mode.
bool compares_port(const ModelResult& model);

/// Whether gradparity applied its cases' modes. A port and a training command have none.
bool has_modes(const ModelResult& model);

/// "memory held 4.0 MiB -> 1.0 MiB (25%); 2 regions; not in any region: head.0", or empty.
std::string coverage(const ModelResult& model);

/// "LlamaForCausalLM, 41,280 parameters", as far as they are known.
std::string identity(const ModelResult& model);

/// "model.py:12", "model.py" or empty.
std::string location(const Finding& finding);

/// "The graph is cut: ...", and then the sentences that follow the value back.
std::vector<std::string> fact_sentences(const Finding& finding);

/// A sentence on how a case stands against the expectations; empty where they say nothing.
std::string expectation_text(const CaseResult& result);

/// "frozen-inputs, unknown"
std::string cause_list(const std::vector<Cause>& causes);

/// "state-mutated: wrong_grad, state_drift; unknown: crash"
std::string findings_list(const CaseResult& result);

/// What qualifies the model's passes, such as blocks that are not checkpointed.
std::vector<std::string> notes_on_passes(const ModelResult& model);

std::set<Mode> modes_of(const ModelResult& model);

}  // namespace gradparity
