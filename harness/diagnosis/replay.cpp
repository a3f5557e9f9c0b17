#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/trace_queries.h"
#include "judging/structure.h"

namespace gradparity::detectors {
namespace {

/// An in-place edit counts for autograd even if it leaves the values equal.
bool edits(const Op& op, uint64_t storage) {
  for (int index = 0; index < std::ssize(op.inputs); ++index) {
    const bool in_place = index == 0 && op.name.ends_with('_') && op.name != "detach_";
    const bool changed = std::ranges::count(op.edited, index) > 0;
    if (op.inputs[index].storage == storage && (in_place || changed)) return true;
  }
  return false;
}

/// The first forward operator that edits one of a region's inputs once the region has it.
const Op* editor(const StepRecord& step, const Region& region) {
  if (!region.is_checkpoint() || region.span < 0) return nullptr;
  for (size_t i = step.spans[region.span].first_op; i < step.ops.size(); ++i) {
    const Op& op = step.ops[i];
    const auto edited = [&](const Value& value) {
      return value.storage != 0 && edits(op, value.storage);
    };
    if (!op.backward && std::ranges::any_of(region.inputs, edited)) return &op;
  }
  return nullptr;
}

}  // namespace

Found autocast_cache(DiagnosisContext& context) {
  const auto missing =
      std::ranges::find(context.failed.findings, Kind::missing_grad, &Finding::kind);
  if (missing == context.failed.findings.end() || !may_use_autocast(context.trial, context.run())) {
    return {};
  }
  Diagnosis found{Cause::autocast_cache, parent_of(missing->tensors.front())};
  found.fix = context.attempt(with(context.trial, Intervention::cast_cache_off),
                              "with the autocast cache off");
  if (!found.fix->fixed.contains(Kind::missing_grad)) return {};
  const Observation& trace = context.trace();
  for (const Op& op : trace.steps.at(0).ops) {
    if (found.site.file.empty() && trace.path(op.module) == found.module) found.site = op.site;
  }
  found.evidence = {"The gradients come back when autocast does not cache its casts."};
  found.remedy = "Pass cache_enabled=False to torch.autocast.";
  return found;
}

Found inplace_edit(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  for (const StepRecord& step : trace.steps) {
    for (const Region& region : step.regions) {
      const Op* op = editor(step, region);
      if (op == nullptr) continue;
      Attempt copied = context.attempt(with(context.trial, Intervention::copy_inputs),
                                       "when each region gets copies of its inputs");
      if (!copied) return {};
      return Diagnosis{
          Cause::inplace_edit,
          trace.path(op->module),
          op->site.file.empty() ? region.site : op->site,
          {fmt::format("`{}` in {} edits an input of {}.", op->name,
                       describe_module(trace, op->module), describe_region(trace, step, region))},
          "Let the edit work on a copy: clone the tensor first, or use the out-of-place operator.",
          std::move(copied)};
    }
  }
  return {};
}

Found early_stop(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  const auto stops = [](auto& step) {
    return std::ranges::any_of(step.spans, &Span::stopped_early);
  };
  if (std::ranges::none_of(trace.steps, stops)) return {};
  Diagnosis found{Cause::early_stop};
  found.fix = context.attempt(with(context.trial, Intervention::no_early_stop),
                              "when recomputation runs to its end");
  if (!*found.fix) return {};
  found.remedy = "Run the forward under torch.utils.checkpoint.set_checkpoint_early_stop(False).";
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
