#include "diagnosis/diagnose.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "diagnosis/detectors.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

constexpr size_t kMostCauses = 3;

/// Narrow interventions come before broad ones: flipping use_reentrant fixes many faults, so it
/// says little until the other causes are ruled out.
constexpr std::array kDetectors{detectors::device_unknown,  detectors::recomputation_removed,
                                detectors::emptied_input,   detectors::flavour_ignored,
                                detectors::switch_ignored,  detectors::wrapper,
                                detectors::leaf_edited,     detectors::different_path,
                                detectors::frozen_inputs,   detectors::autocast_cache,
                                detectors::reentrant_grad,  detectors::inplace_edit,
                                detectors::early_stop,      detectors::changed_state,
                                detectors::custom_function, detectors::activations_retained,
                                detectors::grad_mode,       detectors::unused_output,
                                detectors::hidden_tensor};

Diagnosis run_detectors(DiagnosisContext& context) {
  if (context.run().steps.empty()) return detectors::untraceable(context);
  for (const auto detector : kDetectors) {
    if (detectors::Found found = detector(context)) return *found;
  }
  return detectors::unknown(context);
}

/// Finds causes in turn, each with the fixes for the earlier ones applied.
std::vector<Diagnosis> chain_of(TrialCache& trials, Trial trial, CaseResult failed) {
  std::vector<Diagnosis> chain;
  while (!failed.findings.empty() && chain.size() < kMostCauses) {
    DiagnosisContext context(trials, trial, failed);
    const Diagnosis& found = chain.emplace_back(run_detectors(context));
    if (found.fix) {
      trial = found.fix->trial;
      failed = found.fix->result;
    } else {
      std::erase_if(failed.findings,
                    [&](const Finding& finding) { return found.explains(finding.kind); });
    }
  }
  return chain;
}

/// From the simplest to the trial itself.
std::vector<Trial> simplifications(const Trial& trial) {
  Trial alone = trial;
  alone.mode.parallel = Parallel::none;
  Trial outside = alone;
  outside.mode.backward = Backward::outside;
  Trial plain = in_fp32(alone);
  plain.mode.step = Step::single;
  std::vector<Trial> all{plain, outside, alone, trial};
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

/// `trial` with all the fixes in `chain` applied, or nothing if there are none.
std::optional<Trial> with_fixes(Trial trial, const std::vector<Diagnosis>& chain) {
  const auto last = std::find_if(chain.rbegin(), chain.rend(),
                                 [](auto& diagnosis) { return diagnosis.fix.has_value(); });
  if (last == chain.rend()) return {};
  trial.mode.checkpoint = last->fix->trial.mode.checkpoint;
  trial.interventions = last->fix->trial.interventions;
  trial.restored = last->fix->trial.restored;
  return trial;
}

std::string source_line(const std::string& path, int line) {
  std::ifstream file(path);
  std::string text;
  for (int read = 0; read < line; ++read) {
    if (!std::getline(file, text)) return "";
  }
  return text.substr(0, text.find_last_not_of(" \r") + 1);
}

void attach_diagnosis(const std::vector<Diagnosis>& chain, bool passed, Finding& finding) {
  auto found = std::ranges::find_if(
      chain, [&](auto& diagnosis) { return diagnosis.explains(finding.kind); });
  // Another mode may show the same fault as another kind: DDP raises where a gradient is missing.
  if (found == chain.end() && !passed) return;
  if (found == chain.end()) found = chain.begin();
  finding.cause = found->cause;
  if (finding.cause != Cause::unknown || finding.file.empty()) {
    finding.module = found->module;
    if (!found->site.file.empty()) {
      finding.file = found->site.file;
      finding.line = found->site.line;
    }
  }
  finding.evidence.insert(finding.evidence.begin(), found->evidence.begin(), found->evidence.end());
  Remedy remedy{found->fix ? found->remedy : std::string(entry(found->cause).remedy),
                passed && found->fix};
  for (const Diagnosis& other : chain) {
    if (other.cause == found->cause) continue;
    finding.evidence.push_back(fmt::format("The case has a second cause: {}.", name(other.cause)));
    if (remedy.verified && other.fix) remedy.text += " Also: " + other.remedy;
  }
  if (found->cause != Cause::unknown || found->fix) finding.remedy = std::move(remedy);
}

}  // namespace

const Diagnoser::Analysis& Diagnoser::analyze(TrialCache& trials, const Trial& trial) {
  if (const auto known = analyses_.find(trial); known != analyses_.end()) return known->second;
  const CaseResult result = judge(trials, against_control(trial));
  return analyses_[trial] = {kinds_of(result), chain_of(trials, trial, result)};
}

bool Diagnoser::restoring_is_enough(TrialCache& trials, const Trial& trial, CaseResult& result) {
  Trial plainest = simplifications(trial).front();
  if (trial.enables()) plainest.mode.checkpoint = Checkpoint::non_reentrant;
  plainest.mode.tuning = Tuning::full;
  const std::vector<Diagnosis>& chain = analyze(trials, plainest).chain;
  if (chain.size() != 1 || !chain[0].fix || chain[0].fix->trial.restored.empty()) return false;
  Trial remedied = trial;
  remedied.restored = chain[0].fix->trial.restored;
  if (judge(trials, against_control(remedied)).status != Status::pass) return false;
  for (Finding& finding : result.findings) attach_diagnosis(chain, true, finding);
  return true;
}

void Diagnoser::diagnose(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const bool drift_alone = kinds_of(result) == std::set{Kind::state_drift};
  if (drift_alone && restoring_is_enough(trials, trial, result)) return;
  for (const Trial& simpler : simplifications(trial)) {
    const Analysis& known = analyze(trials, simpler);
    if (known.chain.empty()) continue;
    const std::optional<Trial> remedied = with_fixes(trial, known.chain);
    const bool passed =
        remedied && judge(trials, against_control(*remedied)).status == Status::pass;
    const Diagnosis& last = known.chain.back();
    const bool passed_there = last.fix && last.fix->result.status == Status::pass;
    const bool same = passed || (!passed_there && known.kinds == kinds_of(result));
    if (!same && simpler != trial) continue;
    for (Finding& finding : result.findings) attach_diagnosis(known.chain, passed, finding);
    return;
  }
}

void Diagnoser::operator()(TrialCache& trials, const Trial& trial, CaseResult& result) {
  const std::optional<Failure> failure = trials.run(trial).failure;
  try {
    if (failure && failure->kind == FailureKind::hung) {
      result.notes.emplace_back("no cause was sought, since each experiment would hang as well");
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
