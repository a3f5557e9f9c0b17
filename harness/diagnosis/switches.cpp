#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/effect.h"
#include "judging/memory.h"
#include "judging/structure.h"
#include "reports/text.h"

namespace gradparity::detectors {
namespace {

/// The module whose forward loops over `block`.
std::string caller_of(const Observation& run, const std::string& block) {
  std::string path = parent_of(block);
  const auto is_list = [&](const ModuleInfo& module) {
    return module.path == path && module.kind == ModuleKind::list;
  };
  while (!path.empty() && std::ranges::any_of(run.modules, is_list)) path = parent_of(path);
  return path;
}

const Region* other_flavour(const Observation& run, const Observation& control, bool reentrant) {
  for (const StepRecord& step : run.steps) {
    for (const int index : switched_regions(step, control)) {
      if (step.regions[index].reentrant() != reentrant) return &step.regions[index];
    }
  }
  return nullptr;
}

}  // namespace

Found switch_ignored(DiagnosisContext& context) {
  if (!context.has(Kind::ineffective)) return {};
  const Observation& run = context.run();
  const Observation& control = context.trials.run(control_of(context.trial)).main();
  const std::vector<std::string>& blocks = context.trial.layout.blocks;
  const std::vector<std::string> uncovered = coverage(run, blocks).uncovered;
  const auto recomputes = [&](const StepRecord& step) {
    return std::ranges::any_of(switched_regions(step, control), [&](int index) {
      return step.regions[index].recomputed || uncovered.empty();
    });
  };
  if (std::ranges::any_of(run.steps, recomputes) || own_function(run, control) != nullptr ||
      recomputations_by_hooks(run) > 0) {
    return {};
  }
  Diagnosis found{.cause = Cause::switch_ignored, .kinds = {Kind::ineffective}};
  if (!uncovered.empty()) found.module = caller_of(run, uncovered.front());
  if (const std::vector<Write> writes = switch_writes(context); !writes.empty()) {
    found.site = writes.back().site;
    found.evidence.push_back(fmt::format(
        "The enable method sets {}, and no block that the loss depends on is checkpointed.",
        writes.back().state));
  } else {
    for (const Op& op : context.trace().steps.at(0).ops) {
      if (found.site.file.empty() && run.path(op.module) == found.module) found.site = op.site;
    }
    found.evidence.emplace_back(
        "After the enable method, no block that the loss depends on is checkpointed.");
  }
  if (Attempt wrapped = context.attempt_wrapped_blocks()) {
    found.fix = std::move(wrapped);
    found.remedies = remedies::wrap_blocks(context, "Put torch's checkpoint around each block.");
  }
  return found;
}

Found flavour_ignored(DiagnosisContext& context) {
  if (!context.has(Kind::mode_ignored)) return {};
  const bool asked = traits(context.trial.mode.checkpoint).reentrant;
  Diagnosis found{.cause = Cause::flavour_ignored, .kinds = {Kind::mode_ignored}};
  const Observation& trace = context.trace();
  const Region* region =
      other_flavour(trace, context.trials.run(control_of(context.trial)).main(), asked);
  if (region != nullptr) {
    found.module = trace.path(region->module);
    found.site = region->site;
    found.evidence.push_back(fmt::format("The checkpoint at {} is {}.", describe_site(region->site),
                                         asked ? "non-reentrant" : "reentrant"));
  }
  if (const auto line = line_that_sets(context, "use_reentrant", asked ? "False" : "True")) {
    found.site = *line;
  }
  const bool custom = region == nullptr || region->kind == RegionKind::function;
  const auto change = custom ? Intervention::wrap_blocks : Intervention::force_flavour;
  if (Attempt forced = context.attempt(with(context.trial, change), "")) {
    found.fix = std::move(forced);
    const std::string text =
        fmt::format("Hand use_reentrant={} on to torch's checkpoint.", python_bool(asked));
    found.remedies =
        custom ? remedies::wrap_blocks(context, text)
               : remedies::with_option(context, "use_reentrant", python_bool(asked), text);
  }
  return found;
}

Found activations_retained(DiagnosisContext& context) {
  if (!context.has(Kind::ineffective) || context.trace().steps.empty()) return {};
  const Observation& trace = context.trace();
  const StepRecord& step = trace.steps.back();
  if (const auto kept = find_kept_memory(context.trials, context.trial);
      kept && kept->by_recomputation) {
    Diagnosis found{
        .cause = Cause::activations_retained,
        .evidence = {"The forward frees its activations, and the recomputed ones stay alive."},
        .kinds = {Kind::ineffective}};
    const auto recomputed =
        std::ranges::find_if(step.ops, [](const Op& op) { return op.backward && op.module >= 0; });
    if (recomputed != step.ops.end()) {
      found.module = trace.path(recomputed->module);
      found.site = recomputed->site;
    }
    return found;
  }
  const RetainedTensor* largest = nullptr;
  const Op* made = nullptr;
  for (const RetainedTensor& retained : step.retained) {
    const Op* op = producer(step, retained.tensor);
    const int around = op == nullptr ? -1 : checkpoint_around(step, op->span);
    if (around < 0 || retained.state.name.starts_with("result[")) continue;
    if (std::ranges::contains(step.regions[around].outputs, retained.tensor, &Value::id)) continue;
    if (largest != nullptr && retained.bytes <= largest->bytes) continue;
    largest = &retained;
    made = op;
  }
  if (largest == nullptr) return {};
  Diagnosis found{Cause::activations_retained, trace.path(made->module), largest->site};
  found.kinds = {Kind::ineffective};
  found.evidence = {fmt::format("{} keeps {} that `{}` made inside a region.", largest->state.name,
                                describe_bytes(largest->bytes), made->name)};
  if (found.site.file.empty()) {
    const std::vector<Write>& writes = context.writes({largest->state.name}).steps.at(0).writes;
    const auto inner =
        std::ranges::find_if(writes, [](const Write& write) { return write.span >= 0; });
    found.site = inner == writes.end() ? made->site : inner->site;
    if (inner != writes.end()) found.module = trace.path(inner->module);
  }
  return found;
}

}  // namespace gradparity::detectors
