#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/verdict.h"

namespace gradparity::detectors {
namespace {

/// The first call of backward or autograd.grad in the forward of a checkpoint, or null.
const Op* backward_in_a_forward(const Observation& trace) {
  for (const StepRecord& step : trace.steps) {
    for (const Op& op : step.ops) {
      if (op.name != "backward" || op.span < 0 || step.spans[op.span].is_recompute) continue;
      if (step.regions[step.spans[op.span].region].kind != RegionKind::function) return &op;
    }
  }
  return nullptr;
}

}  // namespace

Found func_transform(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  const FeatureUse* use = first_use(trace, Feature::func_transform);
  if (use == nullptr) return {};
  // A transform may have nothing to do with a fault that raises elsewhere, or in another way.
  const bool raises_there = trace.failure && !trace.failure->backward;
  if (!raises_there && recomputation_divergence(trace, Sought::values)) return {};
  const CaseResult plain = context.attempt(with(context.trial, Intervention::bypass), "").result;
  Diagnosis found{Cause::func_transform,
                  trace.path(trace.failure ? trace.failure->module : use->module), use->site};
  for (const Kind kind : context.value_kinds()) {
    if (judged(plain) && !has_kind(plain, kind)) found.kinds.insert(kind);
  }
  if (found.kinds.empty()) return {};
  found.evidence = {
      fmt::format("A transform and a checkpoint meet at {}, and it works with a plain call in the "
                  "place of the checkpoint.",
                  describe_site(use->site))};
  if (!runs_reentrant(trace))
    found.remedies = remedies::reentrant(context, ", which has no saved-tensor hooks");
  return found;
}

Found saved_tensor_hooks(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  const FeatureUse* use = first_use(trace, Feature::saved_tensor_hooks);
  // Turning off the hooks of a checkpoint that is made of them would fix anything.
  if (use == nullptr || recomputations_by_hooks(trace) > 0) return {};
  Diagnosis found{Cause::saved_tensor_hooks, trace.path(use->module), use->site};
  found.fix = context.attempt(with(context.trial, Intervention::no_saved_tensor_hooks),
                              "without the saved-tensor hooks");
  if (!*found.fix) return {};
  found.evidence = {fmt::format("{} installs saved-tensor hooks {} a region.",
                                describe_site(use->site), use->span >= 0 ? "inside" : "around")};
  return found;
}

Found selective_policy(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  const FeatureUse* use = first_use(trace, Feature::context_fn);
  if (use == nullptr) return {};
  Diagnosis found{Cause::selective_policy, trace.path(use->module), use->site};
  found.fix = context.attempt(with(context.trial, Intervention::no_selective_policy),
                              "with every operator recomputed");
  if (!*found.fix) return {};
  found.evidence = {
      fmt::format("The region at {} has a selective policy.", describe_site(use->site))};
  // The operator that the policy mishandles says more than the call of the checkpoint.
  if (const auto divergence = recomputation_divergence(trace, Sought::values);
      divergence && !trace.failure) {
    found.module = trace.path(divergence->op().module);
    found.site = divergence->op().site;
  } else if (trace.failure && trace.failure->span >= 0 && !trace.failure->site.file.empty()) {
    found.module = trace.path(trace.failure->module);
    found.site = trace.failure->site;
  }
  if (!traits(context.trial.mode.checkpoint).keeps_results) {
    found.remedies =
        remedies::with_option(context, "context_fn", "torch.utils.checkpoint.noop_context_fn",
                              "Drop the policy, so that every operator is recomputed.");
  }
  return found;
}

Found backward_in_region(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  const Op* call = backward_in_a_forward(trace);
  if (call == nullptr) return {};
  Diagnosis found{Cause::backward_in_region, trace.path(call->module), call->site};
  found.evidence = {
      fmt::format("{} runs a backward inside a region's forward.", describe_site(call->site))};
  const bool raises_there = trace.failure && trace.failure->site == call->site;
  if (raises_there && runs_reentrant(trace)) {
    found.fix = context.attempt(with(context.trial, Intervention::grad_in_forward),
                                "with gradients on in each region's forward");
    if (*found.fix) return found;
  }
  found.fix = context.attempt(with(context.trial, Intervention::no_recomputed_backward),
                              "with that backward left out of the recomputation");
  if (*found.fix) return found;
  if (!raises_there) return {};
  // The call itself raises, and it is known to work in the control.
  found.fix.reset();
  found.kinds = {Kind::crash};
  return has_kind(context.attempt(with(context.trial, Intervention::bypass), "").result,
                  Kind::crash)
             ? Found{}
             : found;
}

}  // namespace gradparity::detectors
