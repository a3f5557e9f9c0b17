#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/comparison.h"
#include "judging/structure.h"
#include "judging/verdict.h"

namespace gradparity::detectors {
namespace {

/// The first forward operator that edits an input of a region once the region has it.
std::pair<const Op*, const Region*> first_editor(const StepRecord& step) {
  std::map<uint64_t, const Region*> holders;  // By storage.
  auto next = step.regions.begin();
  for (int index = 0; index < std::ssize(step.ops); ++index) {
    for (;
         next != step.regions.end() && (next->span < 0 || step.spans[next->span].first_op <= index);
         ++next) {
      if (!next->is_checkpoint() || next->span < 0) continue;
      for (const Value& input : next->inputs) holders.try_emplace(input.storage, &*next);
    }
    const Op& op = step.ops[index];
    for (const Value& input : op.inputs) {
      if (!op.backward && holders.contains(input.storage) && edits(op, input.storage))
        return {&op, holders[input.storage]};
    }
  }
  return {};
}

}  // namespace

Found autocast_cache(DiagnosisContext& context) {
  if (context.value_kinds().empty() || context.value_kinds() == std::set{Kind::state_drift} ||
      !may_use_autocast(context.trial, context.run())) {
    return {};
  }
  Diagnosis found{Cause::autocast_cache};
  found.fix = context.attempt(with(context.trial, Intervention::cast_cache_off),
                              "with the autocast cache off");
  const auto missing =
      std::ranges::find(context.failed.findings, Kind::missing_grad, &Finding::kind);
  const bool has_missing = missing != context.failed.findings.end();
  // Other roundings may take a few tensors off a finding, so the whole finding must go.
  const auto is_gone = [&](Kind kind) { return !has_kind(found.fix->result, kind); };
  if (has_missing ? !found.fix->fixed.contains(Kind::missing_grad)
                  : std::ranges::none_of(found.fix->fixed, is_gone))
    return {};
  const Observation& trace = context.trace();
  const StepRecord& step = trace.steps.back();
  if (has_missing) {
    found.module = parent_of(missing->tensors.front());
    for (const Op& op : step.ops) {
      if (found.site.file.empty() && trace.path(op.module) == found.module) found.site = op.site;
    }
  } else if (!step.spans.empty()) {
    const Region& region = step.regions[step.spans.back().region];
    found.module = trace.path(region.module);
    found.site = region.site;
  }
  found.remedies =
      remedies::statement("torch.set_autocast_cache_enabled(False)",
                          "Turn autocast's cache off, for good or with cache_enabled=False.");
  return found;
}

Found inplace_edit(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  for (const StepRecord& step : trace.steps) {
    const auto [op, region] = first_editor(step);
    if (op == nullptr) continue;
    Attempt copied = context.attempt(with(context.trial, Intervention::copy_inputs),
                                     "when each region gets copies of its inputs");
    if (!copied) return {};
    return Diagnosis{
        Cause::inplace_edit,
        trace.path(op->module),
        op->site.file.empty() ? region->site : op->site,
        {fmt::format("`{}` in {} edits an input of {}.", op->name,
                     describe_module(trace, op->module), describe_region(trace, step, *region))},
        remedies::copy_inputs(context, "Let the edit work on a copy."),
        std::move(copied)};
  }
  return {};
}

Found output_edited(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  if (!trace.failure || trace.steps.empty()) return {};
  const StepRecord& step = trace.steps.back();
  std::map<uint64_t, const Region*> makers;  // By storage.
  for (const Region& region : step.regions) {
    for (const Value& output : region.outputs) {
      if (region.is_checkpoint()) makers[output.storage] = &region;
    }
  }
  for (const Op* op : forward_ops(step)) {
    const auto maker = op->inputs.empty() ? makers.end() : makers.find(op->inputs.front().storage);
    if (maker == makers.end() || op - step.ops.data() < step.spans[maker->second->span].end_op ||
        !edits(*op, maker->first))
      continue;
    Attempt copied = context.attempt(with(context.trial, Intervention::copy_outputs),
                                     "with copies of each region's results");
    if (!copied) return {};
    return Diagnosis{Cause::inplace_edit,
                     trace.path(op->module),
                     op->site,
                     {fmt::format("`{}` in {} edits a result of {}.", op->name,
                                  describe_module(trace, op->module),
                                  describe_region(trace, step, *maker->second))},
                     remedies::copy_outputs(context, "Let the edit work on a copy."),
                     std::move(copied)};
  }
  return {};
}

Found not_repeatable(DiagnosisContext& context) {
  if (context.value_kinds().empty()) return {};
  const Observation& trace = context.trace();
  const auto divergence = recomputation_divergence(trace, Sought::values);
  const Trial control = control_of(context.trial);
  if (!divergence || repeats_exactly(context.trials, control)) return {};
  const auto between_runs = forward_divergence(
      context.trace(control), context.trace(against_repeat(control).candidate), Sought::values);
  if (!between_runs || between_runs->op().site != divergence->op().site) return {};
  return Diagnosis{.cause = Cause::rng_not_replayed,
                   .module = trace.path(divergence->op().module),
                   .site = divergence->op().site,
                   .evidence = {"Two runs with the same seeds and no checkpointing first differ at "
                                "that very line, so no recomputation can repeat it."},
                   .kinds = context.value_kinds()};
}

Found early_stop(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  const auto stops = [](auto& step) {
    return std::ranges::any_of(step.spans, &Span::stopped_early);
  };
  // The exception that stops a recomputation may be turned into an error on its way out.
  const bool raises_inside = trace.failure && trace.failure->backward && trace.failure->span >= 0 &&
                             !runs_reentrant(trace);
  if (!raises_inside && std::ranges::none_of(trace.steps, stops)) return {};
  Diagnosis found{Cause::early_stop};
  found.fix = context.attempt(with(context.trial, Intervention::no_early_stop),
                              "when recomputation runs to its end");
  if (!*found.fix) return {};
  found.remedies = remedies::no_early_stop(context);
  if (raises_inside) {
    found.module = trace.path(trace.failure->module);
    found.site = trace.failure->site;
    found.evidence = {"The recomputation raises at the point where it would stop early."};
    return found;
  }
  const int faulty = faulty_region(context);
  const StepRecord& step = trace.steps.front();
  for (int span = 0; span < std::ssize(step.spans); ++span) {
    const Ops ops = ops_of(step, span);
    if (step.spans[span].region != faulty || !step.spans[span].stopped_early || ops.empty())
      continue;
    found.module = trace.path(ops.back()->module);
    found.site = ops.back()->site.file.empty() ? step.regions[faulty].site : ops.back()->site;
    found.evidence = {fmt::format("Recomputation of {} stops at `{}`.",
                                  describe_region(trace, step, step.regions[faulty]),
                                  ops.back()->name)};
  }
  return found;
}

}  // namespace gradparity::detectors
