#include "diagnosis/causes_in_turn.h"

#include <algorithm>
#include <array>

#include "diagnosis/detectors.h"
#include "diagnosis/fact.h"
#include "diagnosis/trace_queries.h"
#include "judging/verdict.h"
#include "reports/text.h"

namespace gradparity {
namespace {

constexpr size_t kMostCauses = 4;

/// Narrow interventions come before broad ones: flipping use_reentrant fixes many faults, so it
/// says little until the other causes are ruled out.
constexpr std::array kDetectors{
    detectors::device_unknown,    detectors::recomputation_removed, detectors::emptied_input,
    detectors::flavour_ignored,   detectors::switch_ignored,        detectors::wrapper,
    detectors::leaf_edited,       detectors::not_repeatable,        detectors::thread_local_lost,
    detectors::different_path,    detectors::frozen_inputs,         detectors::autocast_cache,
    detectors::reentrant_grad,    detectors::backward_in_region,    detectors::gradient_hook,
    detectors::inplace_edit,      detectors::output_edited,         detectors::early_stop,
    detectors::changed_state,     detectors::selective_policy,      detectors::saved_tensor_hooks,
    detectors::func_transform,    detectors::custom_function,       detectors::activations_retained,
    detectors::grad_mode,         detectors::unused_output,         detectors::hidden_tensor,
    detectors::different_backward};

Diagnosis run_detectors(DiagnosisContext& context) {
  if (context.run().steps.empty()) return detectors::untraceable(context);
  for (const auto detector : kDetectors) {
    if (detectors::Found found = detector(context)) return *found;
  }
  // Two faults may each hide the fix of the other from the verdict, but not from the trace.
  context.judges_by_trace = true;
  for (const auto detector : {detectors::inplace_edit, detectors::changed_state}) {
    if (detectors::Found found = detector(context)) return *found;
  }
  return detectors::unknown(context);
}

Diagnosis diagnose_once(TrialCache& trials, const Trial& trial, const CaseResult& failed) {
  DiagnosisContext context(trials, trial, failed);
  Diagnosis found = run_detectors(context);
  std::ranges::copy_if(failed.findings, std::back_inserter(found.findings),
                       [&](const Finding& finding) { return found.explains(finding.kind); });
  CaseResult explained = failed;
  explained.findings = found.findings;
  DiagnosisContext own(trials, trial, explained);
  if (found.fact.text.empty()) found.fact = find_fact(own, found.cause == Cause::unknown);
  const std::string told =
      join(found.fact.origin, " ") + (found.fact.op.empty() ? found.fact.text : "");
  if (told.find(describe_site(found.site)) == std::string::npos)
    add_new(found.fact.origin, found.origin);
  if (found.site.file.empty()) found.site = {found.fact.file, found.fact.line};
  if (found.module.empty() && found.cause == Cause::unknown) found.module = found.fact.module;
  return found;
}

/// One diagnosis for each of its parts, each with the fix for them all; or else the whole alone.
std::vector<Diagnosis> split(TrialCache& trials, const Diagnosis& whole) {
  std::vector<Diagnosis> parts;
  for (const Trial& trial : whole.parts) {
    const CaseResult left = judge(trials, against_control(trial));
    if (left.findings.empty()) continue;
    Diagnosis part = diagnose_once(trials, trial, left);
    if (!part.fix) return {whole};
    part.fix->trial = whole.fix->trial;
    part.fix->result = whole.fix->result;
    parts.push_back(std::move(part));
  }
  return parts.size() > 1 ? parts : std::vector{whole};
}

}  // namespace

std::vector<Diagnosis> find_causes(TrialCache& trials, Trial trial, CaseResult failed) {
  std::vector<Diagnosis> chain;
  while (!failed.findings.empty() && chain.size() < kMostCauses) {
    const Diagnosis found = diagnose_once(trials, trial, failed);
    std::ranges::move(split(trials, found), std::back_inserter(chain));
    for (Diagnosis other : found.others) {
      other.findings = found.findings;
      if (chain.size() < kMostCauses) chain.push_back(std::move(other));
    }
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

}  // namespace gradparity
