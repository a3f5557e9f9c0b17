#include "diagnosis/detectors.h"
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
  if (Attempt fix = context.attempt(other, "with torch_xla's checkpoint")) {
    found.fix = std::move(fix);
    found.remedy = "Use torch_xla.utils.checkpoint.checkpoint.";
  }
  return found;
}

}  // namespace

Found device_unknown(DiagnosisContext& context) {
  const std::optional<Failure>& failure = context.run().failure;
  if (!failure || failure->step < 0 ||
      failure->message.find("'torch' has no attribute 'xla'") == std::string::npos) {
    return {};
  }
  return with_torch_xla_remedy(
      context, {.cause = Cause::device_unknown,
                .evidence = {"The checkpoint looks for torch.xla, which does not exist."},
                .kinds = {Kind::crash}});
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
                   "Hand each region a clone of any tensor that is used after it.",
                   std::move(fix)};
}

}  // namespace gradparity::detectors
