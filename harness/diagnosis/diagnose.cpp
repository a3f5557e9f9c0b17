#include "diagnosis/diagnose.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "diagnosis/causes_in_turn.h"
#include "diagnosis/compiled.h"
#include "diagnosis/remedies.h"
#include "diagnosis/script.h"
#include "judging/compiled_graphs.h"
#include "judging/effect.h"
#include "judging/verdict.h"
#include "reports/scripts.h"
#include "reports/text.h"

namespace gradparity {
namespace {

/// From the simplest to the trial itself.
std::vector<Trial> simplifications(const Trial& trial, bool drift_alone) {
  Trial alone = trial;
  alone.mode.parallel = Parallel::none;
  Trial outside = alone;
  outside.mode.backward = Backward::outside;
  Trial plain = in_fp32(outside);
  plain.mode.step = Step::single;
  Trial plainest = plain;
  if (const CheckpointTraits& variant = traits(trial.mode.checkpoint); variant.replaces_torch) {
    plainest.mode.checkpoint =
        variant.reentrant ? Checkpoint::reentrant : Checkpoint::non_reentrant;
  }
  // State drifts alike in every variant and tuning, so one analysis can serve them all.
  Trial shared = plainest;
  if (drift_alone) {
    if (trial.enables()) shared.mode.checkpoint = Checkpoint::non_reentrant;
    shared.mode.tuning = Tuning::full;
  }
  std::vector<Trial> all{shared, plainest, plain, outside, alone, trial};
  if (traits(trial.mode.backward).other_thread) all.insert(all.end() - 2, in_fp32(alone));
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

/// `trial` with all the fixes in `chain` applied, or nothing if there are none.
std::optional<Trial> with_fixes(Trial trial, const std::vector<Diagnosis>& chain) {
  const auto last = std::find_if(chain.rbegin(), chain.rend(),
                                 [](auto& diagnosis) { return diagnosis.fix.has_value(); });
  if (last == chain.rend()) return {};
  const Trial& fixed = last->fix->trial;
  if (fixed.has(Intervention::force_flavour) || fixed.has(Intervention::wrap_blocks)) {
    trial.mode.checkpoint = fixed.mode.checkpoint;
  }
  trial.interventions = fixed.interventions;
  trial.restored = fixed.restored;
  trial.repeated_modules = fixed.repeated_modules;
  trial.remedy_code = fixed.remedy_code;
  return trial;
}

std::optional<Remedy> remedy_of(const std::vector<Diagnosis>& chain, const Verification& remedies,
                                size_t index) {
  const Diagnosis& found = chain[index];
  const RemedyCode& own = remedies.chosen[index];
  if (own.code.empty()) {
    if (found.cause == Cause::unknown) return {};
    return Remedy{std::string(entry(found.cause).remedy)};
  }
  Remedy remedy{own.text, remedies.passes, remedies::combined(remedies.chosen).code};
  std::vector<std::string> others;
  for (size_t other = 0; other < chain.size(); ++other) {
    const std::string& code = remedies.chosen[other].code;
    if (!code.empty() && code != own.code)
      add_new(others, {(chain[other].cause == found.cause ? "the other " : "") +
                       std::string(name(chain[other].cause))});
  }
  if (!others.empty())
    remedy.text += fmt::format(" The code also has the remedy for {}.", join(others, " and "));
  return remedy;
}

void attach(const std::vector<Diagnosis>& chain, const Verification& remedies, size_t index,
            Finding& finding) {
  const Diagnosis& found = chain[index];
  finding.cause = found.cause;
  finding.fact = found.fact;
  if (!found.site.file.empty() || finding.file.empty()) {
    finding.module = found.module;
    finding.file = found.site.file;
    finding.line = found.site.line;
  }
  std::vector<std::string> evidence = found.evidence;
  if (found.fix && !found.fix->change.empty())
    evidence.push_back(fmt::format("It goes away {}.", found.fix->change));
  if (found.cause != Cause::unknown && chain.back().cause == Cause::unknown) {
    evidence.emplace_back(
        "With this cause removed the case still fails, for a reason that was not found.");
  }
  finding.evidence.insert(finding.evidence.begin(), evidence.begin(), evidence.end());
  finding.remedy = remedy_of(chain, remedies, index);
}

/// Gives each finding the first cause that explains it, and each further cause a finding of its
/// own.
void attach_all(const std::vector<Diagnosis>& chain, const Verification& remedies,
                CaseResult& result) {
  std::set<size_t> used;
  for (Finding& finding : result.findings) {
    const auto found = std::ranges::find_if(
        chain, [&](auto& diagnosis) { return diagnosis.explains(finding.kind); });
    // Another mode may show the same fault as another kind: DDP raises where a gradient is missing.
    const size_t index = found == chain.end() ? 0 : found - chain.begin();
    attach(chain, remedies, index, finding);
    used.insert(index);
  }
  for (size_t index = 0; index < chain.size(); ++index) {
    if (used.contains(index) || chain[index].cause == Cause::unknown ||
        chain[index].findings.empty())
      continue;
    Finding& finding = result.findings.emplace_back(chain[index].findings.front());
    if (index == 0 || chain[index].findings != chain[index - 1].findings)
      finding.message.insert(0, "with the other fault removed, ");
    attach(chain, remedies, index, finding);
  }
}

}  // namespace

std::string source_line(const std::string& path, int line) {
  std::ifstream file(path);
  std::string text;
  for (int read = 0; read < line; ++read) {
    if (!std::getline(file, text)) return "";
  }
  return text.substr(0, text.find_last_not_of(" \r") + 1);
}

const Diagnoser::Analysis& Diagnoser::analyze(TrialCache& trials, const Trial& trial) {
  if (const auto known = analyses_.find(trial); known != analyses_.end()) return known->second;
  const CaseResult result = judge(trials, against_control(trial));
  Analysis analysis{kinds_of(result), find_causes(trials, trial, result)};
  if (!analysis.chain.empty()) {
    analysis.remedies = verify_remedies(trials, trial, analysis.chain);
    analysis.script =
        write_script(trials, trial, analysis.chain, analysis.remedies, subject_, options_);
  }
  return analyses_[trial] = std::move(analysis);
}

std::optional<Diagnoser::Analysis> Diagnoser::carry_over(TrialCache& trials,
                                                         const Analysis& simpler,
                                                         const Trial& trial,
                                                         const CaseResult& result) {
  if (simpler.chain.empty()) return {};
  const bool has_same_kinds = simpler.kinds == kinds_of(result);
  const bool remedies_pass =
      simpler.remedies.passes && passes_with(trials, trial, simpler.remedies.chosen);
  if (has_same_kinds && remedies_pass) return simpler;
  const std::optional<Trial> fixed = with_fixes(trial, simpler.chain);
  const bool fixes_pass = fixed && judge(trials, against_control(*fixed)).status == Status::pass;
  const std::optional<Attempt>& last = simpler.chain.back().fix;
  const bool fixes_passed_there = last && last->result.status == Status::pass;
  if (!fixes_pass && (fixes_passed_there || !has_same_kinds)) return {};
  if (remedies_pass || !simpler.remedies.passes) return simpler;
  Analysis own = simpler;
  own.remedies = verify_remedies(trials, trial, own.chain);
  own.script = write_script(trials, trial, own.chain, own.remedies, subject_, options_);
  return own;
}

std::optional<Diagnoser::Analysis> Diagnoser::in_simplest_mode(TrialCache& trials,
                                                               const Trial& trial,
                                                               const CaseResult& result) {
  for (const Trial& simpler :
       simplifications(trial, kinds_of(result) == std::set{Kind::state_drift})) {
    const Analysis& known = analyze(trials, simpler);
    std::optional<Analysis> analysis =
        simpler == trial ? known : carry_over(trials, known, trial, result);
    if (analysis && !analysis->chain.empty()) return analysis;
  }
  return {};
}

Diagnoser::Analysis Diagnoser::analyze_compiled(TrialCache& trials, const Trial& trial,
                                                const CaseResult& result) {
  DiagnosisContext context(trials, trial, result);
  const Trial eager = in_eager_mode(trial);
  const CaseResult eagerly = judge(trials, against_control(eager));
  const bool shows_eagerly = shows_failure(context, eagerly);
  Analysis own;
  if (shows_eagerly) own = in_simplest_mode(trials, eager, eagerly).value_or(own);
  if (!shows_eagerly && judged(eagerly)) own.chain = {find_compilers_part(context)};
  if (own.chain.empty()) own.chain = {{.kinds = kinds_of(result)}};
  // The terminal shows the first piece of evidence alone.
  std::vector<std::string>& evidence = own.chain.front().evidence;
  (evidence.empty() ? evidence.emplace_back() : evidence.front() += ' ') +=
      describe_backends(context, shows_eagerly);
  own.remedies = verify_remedies(trials, trial, own.chain);
  own.script = write_script(trials, trial, own.chain, own.remedies, subject_, options_);
  return own;
}

void Diagnoser::diagnose(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const std::optional<Analysis> analysis = is_compiled(trials, against_control(trial))
                                               ? analyze_compiled(trials, trial, result)
                                               : in_simplest_mode(trials, trial, result);
  if (!analysis) return;
  attach_all(analysis->chain, analysis->remedies, result);
  if (analysis->script.empty()) return;
  result.script_text = analysis->script;
  for (Finding& finding : result.findings)
    finding.script = script_path(analysis->chain.front().cause, analysis->script);
}

void Diagnoser::operator()(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const std::optional<Failure> failure = trials.run(trial).failure;
  try {
    if (failure && failure->kind == FailureKind::hung) {
      result.notes.emplace_back("no cause was sought, since each experiment would hang as well");
      for (Finding& finding : result.findings) {
        finding.fact = {
            FactKind::operator_refuses,
            fmt::format("the {} does not end", failure->backward ? "backward" : "forward")};
      }
    } else {
      diagnose(trials, trial, result);
    }
  } catch (const std::exception& error) {
    result.notes.push_back(
        fmt::format("diagnosis failed, and the verdict stands: {}", error.what()));
  }
  for (Finding& finding : result.findings) finding.source = source_line(finding.file, finding.line);
}

}  // namespace gradparity
