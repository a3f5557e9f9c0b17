#include "diagnosis/detectors.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/compiler_effect.h"

namespace gradparity::detectors {
namespace {

/// Attributes the fault to the first region, and tries torch_xla's checkpoint as the remedy.
Diagnosis with_torch_xla_remedy(DiagnosisContext& context, Diagnosis found) {
  const Observation& run = context.run();
  bool custom = true;
  for (const Region& region : run.steps.at(0).regions) {
    if (!region.is_checkpoint()) continue;
    found.module = run.path(region.module);
    found.site = region.site;
    custom = region.kind == RegionKind::function;
    break;
  }
  Trial other =
      with(context.trial, custom ? Intervention::wrap_blocks : Intervention::force_flavour);
  other.mode.checkpoint = Checkpoint::xla;
  if (Attempt fix = context.attempt(other, "")) {
    found.fix = std::move(fix);
    found.remedies = remedies::use_xla_checkpoint(context, custom);
  }
  return found;
}

}  // namespace

Found device_unknown(DiagnosisContext& context) {
  const Observation& run = context.run();
  if (!run.failure || run.steps.empty() || run.steps.back().regions.empty()) return {};
  // The very first checkpoint raises before it calls its function.
  const Region& first = run.steps.front().regions.front();
  if (run.steps.size() > 1 || first.span >= 0 || first.kind == RegionKind::function) return {};
  Diagnosis found = with_torch_xla_remedy(
      context,
      {.cause = Cause::device_unknown,
       .evidence = {"torch's checkpoint raises on this device before it calls the region."}});
  return found.fix ? Found{found} : Found{};
}

Found recomputation_removed(DiagnosisContext& context) {
  const auto& run = context.run().matmuls;
  const auto& control = context.trials.run(control_of(context.trial)).main().matmuls;
  if (!context.has(Kind::ineffective) || !run || !control || !compiler_removed(*run, *control)) {
    return {};
  }
  return with_torch_xla_remedy(
      context, {.cause = Cause::recomputation_removed, .kinds = {Kind::ineffective}});
}

Found thread_local_lost(DiagnosisContext& context) {
  if (first_use(context.trace(), Feature::other_thread) == nullptr) return {};
  const remedies::Candidates remedy = remedies::statement(
      "torch.autograd.set_multithreading_enabled(False)",
      "Keep the backward on the calling thread, or pass the value to the region as an argument.");
  Attempt fix = context.attempt(remedies::applied(context.trial, remedy.front()),
                                "with the backward on the calling thread");
  if (!fix) return {};
  return Diagnosis{.cause = Cause::thread_local_lost,
                   .evidence = {"The regions are recomputed on another thread than their forward."},
                   .remedies = remedy,
                   .fix = std::move(fix)};
}

Found emptied_input(DiagnosisContext& context) {
  if (!traits(context.trial.mode.checkpoint).empties_inputs) return {};
  const Observation& run = context.run();
  if (context.value_kinds().empty() || run.steps.empty() || run.steps.front().regions.empty()) {
    return {};
  }
  Attempt fix =
      context.attempt(with(context.trial, Intervention::copy_inputs), "with copies of the inputs");
  if (!fix) return {};
  // An edit that the subject itself makes shows with torch's checkpoint too.
  Trial plain = context.trial;
  plain.mode.checkpoint = Checkpoint::reentrant;
  if (!context.attempt(plain, "")) return {};
  const Region& region = run.steps.front().regions.back();
  return Diagnosis{Cause::inplace_edit,
                   run.path(region.module),
                   region.site,
                   {"DeepSpeed empties a region's inputs when it offloads or partitions them, and "
                    "the model uses one of them again."},
                   remedies::copy_inputs(context, "Hand each region clones of its inputs."),
                   std::move(fix)};
}

}  // namespace gradparity::detectors
