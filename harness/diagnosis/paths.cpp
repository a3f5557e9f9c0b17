#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/trace_queries.h"
#include "judging/verdict.h"

namespace gradparity::detectors {
namespace {

bool requires_grad(const Op& op) { return std::ranges::any_of(op.outputs, &Value::requires_grad); }

/// The first operator of `run` that drops a graph which the control keeps at that point.
const Op* first_cut(const Observation& control, const Observation& run) {
  if (control.steps.empty() || run.steps.empty()) return nullptr;
  const Op* extra = nullptr;
  for (const auto [ours, theirs] :
       align(forward_ops(control.steps[0]), forward_ops(run.steps[0]))) {
    if (theirs == nullptr) continue;
    if (ours != nullptr) {
      if (requires_grad(*ours) && !requires_grad(*theirs)) return extra != nullptr ? extra : theirs;
    } else if (extra == nullptr && !requires_grad(*theirs) &&
               std::ranges::any_of(theirs->inputs, &Value::requires_grad)) {
      extra = theirs;
    }
  }
  return extra;
}

void point_at(const Divergence& divergence, const Observation& run, Diagnosis& found) {
  found.module = run.path(divergence.op().module);
  found.site = divergence.op().site;
  found.evidence.push_back(sentence(describe(divergence, run)));
}

/// The code inside torch's checkpoints is the same in both runs, so point at the call instead.
void prefer_the_call(const Divergence& divergence, const Observation& run, Diagnosis& found) {
  const StepRecord& step = run.steps.at(divergence.step);
  const Op* op = divergence.ops.second;
  if (op == nullptr) {
    for (const Op& other_op : step.ops) {
      if (op == nullptr && other_op.module == divergence.op().module) op = &other_op;
    }
  }
  if (op == nullptr || op->span < 0) return;
  const Region& region = step.regions[step.spans[op->span].region];
  if (op->module == region.module || region.site.file.empty()) return;
  found.evidence.push_back(fmt::format("That operator is at {}.", describe_site(found.site)));
  found.site = region.site;
}

void try_wrapping(DiagnosisContext& context, Diagnosis& found) {
  const Trial wrapped = with(context.trial, Intervention::wrap_blocks);
  if (Attempt attempt = context.attempt(wrapped, "with torch's checkpoint around each block")) {
    found.fix = std::move(attempt);
    found.remedy = "Give torch's checkpoint the very call that runs without checkpointing.";
  }
}

}  // namespace

Found leaf_edited(DiagnosisContext& context) {
  const std::optional<Failure>& failure = context.run().failure;
  if (!failure || failure->backward || context.trace().steps.empty()) return {};
  const Observation& trace = context.trace();
  const Ops ops = forward_ops(trace.steps.back());
  if (ops.empty()) return {};
  const Op& edit = *ops.back();
  const bool in_place = edit.name.ends_with('_') || edit.name == "setitem";
  if (!in_place || !edit.outputs.empty() || edit.inputs.empty() || !edit.inputs[0].requires_grad)
    return {};
  // Point at the operator that allocated the tensor with no graph, not at a view of it.
  const uint64_t storage = edit.inputs[0].storage;
  const auto made = std::find_if(ops.rbegin(), ops.rend(), [&](const Op* op) {
    return std::ranges::count(op->outputs, storage, &Value::storage) > 0 &&
           std::ranges::count(op->inputs, storage, &Value::storage) == 0;
  });
  if (made == ops.rend() || requires_grad(**made)) return {};
  if (!has_kind(judge(context.trials, against_control(with(context.trial, Intervention::bypass))),
                Kind::crash))
    return {};
  Diagnosis found{Cause::leaf_edited, trace.path(edit.module), edit.site};
  found.kinds = {Kind::crash};
  found.evidence = {fmt::format(
      "With checkpointing on, the result of `{}` in {} is made to require a gradient, and "
      "`{}` then edits it.",
      (*made)->name, describe_module(trace, (*made)->module), edit.name)};
  return found;
}

Found different_path(DiagnosisContext& context) {
  const Trial bypass = with(context.trial, Intervention::bypass);
  if (context.value_kinds().empty()) return {};
  const CaseResult plain = judge(context.trials, against_control(bypass));
  Diagnosis found{Cause::different_path};
  for (const Kind kind : context.value_kinds()) {
    if (has_kind(plain, kind)) found.kinds.insert(kind);
  }
  if (found.kinds.empty()) return {};
  const Observation& control = context.trace(control_of(context.trial));
  const Observation& run = context.trace(bypass);
  const auto divergence = forward_divergence(control, run, Sought::values);
  // The subject's own checkpoint cannot be bypassed, so only its first forward is evidence.
  const bool custom =
      own_function(run, control) != nullptr ||
      (!run.failure && std::ranges::none_of(run.steps.at(0).regions, &Region::bypassed));
  if (custom && !(divergence && divergence->step == 0 && found.kinds.contains(Kind::wrong_loss))) {
    return {};
  }
  found.evidence = {"It fails even when each region is a plain call."};
  if (run.failure) {
    found.module = run.path(run.failure->module);
    found.site = run.failure->site;
  } else if (divergence) {
    point_at(*divergence, run, found);
    prefer_the_call(*divergence, run, found);
  } else if (const Op* cut = first_cut(control, run)) {
    found.module = run.path(cut->module);
    found.site = cut->site;
    found.evidence.push_back(fmt::format("The values are the same, but `{}` in {} cuts the graph.",
                                         cut->name, describe_module(run, cut->module)));
  }
  const Trial uncached = with(context.trial, Intervention::kv_cache_off);
  if (context.attempt(uncached, "with the key-value cache off").fixed == kinds_of(context.failed)) {
    found.cause = Cause::cache_dropped;
    found.evidence.emplace_back("With the key-value cache off in the control too, both agree.");
  } else {
    try_wrapping(context, found);
  }
  return found;
}

Found custom_function(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  Diagnosis found{Cause::custom_function};
  if (trace.failure && trace.failure->span >= 0) {
    const StepRecord& step = trace.steps.back();
    const Region& region = step.regions[step.spans[trace.failure->span].region];
    if (region.kind == RegionKind::function && !region.recomputed) {
      found.module = trace.path(region.module);
      found.site = trace.failure->site;
      found.kinds = {Kind::crash};
      found.evidence = {fmt::format("It raises inside the custom Function {}.", region.function)};
      return found;
    }
  }
  const Region* own = own_function(trace, context.trials.run(control_of(context.trial)).main());
  if (own == nullptr) return {};
  try_wrapping(context, found);
  if (!found.fix) return {};
  found.module = trace.path(own->module);
  found.site = own->site;
  // The last line of its backward is where the gradients are handed back.
  const StepRecord& step = trace.steps.front();
  for (const Op& op : step.ops) {
    if (op.span < 0 || !step.spans[op.span].is_recompute) continue;
    if (&step.regions[step.spans[op.span].region] == own && op.module == own->module) {
      found.site = op.site;
    }
  }
  found.evidence = {fmt::format("The custom Function {} runs only with checkpointing, from {}.",
                                own->function, describe_site(own->site))};
  found.remedy = fmt::format("Use torch's checkpoint in place of {}.", own->function);
  return found;
}

Found grad_mode(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  if (!runs_reentrant(trace)) return {};
  const auto divergence = recomputation_divergence(trace, Sought::values);
  if (!divergence) return {};
  // Kernels may round differently under no_grad, so require other operators or another loss.
  const auto [first, second] = divergence->ops;
  if (divergence->how == Divergence::How::value && first->arguments == second->arguments &&
      !context.has(Kind::wrong_loss)) {
    return {};
  }
  Diagnosis found{.cause = Cause::grad_mode, .fix = context.attempt_non_reentrant()};
  if (!*found.fix) return {};
  point_at(*divergence, trace, found);
  found.remedy = "Use non-reentrant checkpointing, whose forward records a graph.";
  return found;
}

}  // namespace gradparity::detectors
