#include "diagnosis/verification.h"

#include <algorithm>

#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

using Choice = std::vector<RemedyCode>;

constexpr size_t kMostChoices = 9;

/// Ways to pick one candidate with code for each cause, the best first.
std::vector<Choice> choices(const std::vector<Diagnosis>& chain) {
  std::vector<Choice> all{{}};
  for (const Diagnosis& diagnosis : chain) {
    Choice candidates = diagnosis.remedies;
    std::erase_if(candidates, [](const RemedyCode& remedy) { return remedy.code.empty(); });
    if (candidates.empty()) candidates.emplace_back();
    std::vector<Choice> longer;
    for (const Choice& start : all) {
      for (const RemedyCode& candidate : candidates) {
        if (longer.size() == kMostChoices) break;
        Choice& choice = longer.emplace_back(start);
        // Checkpointing is turned on once, by the last remedy that does so.
        std::ranges::replace_if(
            choice, [&](const RemedyCode& earlier) { return earlier.enables && candidate.enables; },
            candidate);
        choice.push_back(candidate);
      }
    }
    all = std::move(longer);
  }
  return all;
}

CaseResult judge_with(TrialCache& trials, const Trial& trial, const Choice& choice) {
  const RemedyCode all = remedies::combined(choice);
  if (all.code.empty()) return {};
  return judge(trials, against_control(remedies::applied(trial, all)));
}

}  // namespace

bool passes_with(TrialCache& trials, const Trial& trial, const std::vector<RemedyCode>& remedies) {
  return judge_with(trials, trial, remedies).status == Status::pass;
}

Verification verify_remedies(TrialCache& trials, const Trial& trial,
                             const std::vector<Diagnosis>& chain) {
  DiagnosisContext context(trials, trial, judge(trials, against_control(trial)));
  Verification best{Choice(chain.size())};
  bool helps = false;
  for (Choice& choice : choices(chain)) {
    const CaseResult result = judge_with(trials, trial, choice);
    if (result.status == Status::pass) return {choice, true};
    const std::set<Kind> gone = fixed(context.failed, result);
    if (helps || gone.empty()) continue;
    helps = true;
    for (size_t i = 0; i < chain.size(); ++i) {
      if (std::ranges::any_of(gone, [&](Kind kind) { return chain[i].explains(kind); }))
        best.chosen[i] = choice[i];
    }
  }
  // The plainest variant avoids many faults, whatever their causes.
  const bool is_plain =
      !runs_reentrant(context.run()) && !traits(trial.mode.checkpoint).replaces_torch;
  if (is_plain || context.value_kinds().empty() || context.run().steps.empty()) return best;
  for (const RemedyCode& plain : remedies::non_reentrant(context)) {
    if (passes_with(trials, trial, {plain})) return {Choice(chain.size(), plain), true};
  }
  return best;
}

}  // namespace gradparity
