#include "diagnosis/suspects.h"
#include "engine/compiler.h"

namespace gradparity::suspects {
namespace {

/// Blames the first region, and tries torch_xla's checkpoint in the place of the subject's.
Diagnosis mended_by_torch_xla(Inquiry& inquiry, Diagnosis found) {
  const Observation& run = inquiry.run();
  bool custom = true;
  for (const Region& region : run.steps.at(0).regions) {
    if (!region.is_checkpoint()) continue;
    found.module = run.path(region.module);
    found.site = region.site;
    custom = region.kind == RegionKind::function;
    break;
  }
  Trial other =
      with(inquiry.trial, custom ? Intervention::wrap_blocks : Intervention::force_flavour);
  other.mode.checkpoint = Checkpoint::xla;
  if (Attempt cure = inquiry.attempt(other, "with torch_xla's checkpoint")) {
    found.cure = std::move(cure);
    found.remedy = "Use torch_xla.utils.checkpoint.checkpoint.";
  }
  return found;
}

}  // namespace

Found device_unknown(Inquiry& inquiry) {
  const std::optional<Failure>& failure = inquiry.run().failure;
  if (!failure || failure->step < 0 ||
      failure->message.find("'torch' has no attribute 'xla'") == std::string::npos) {
    return {};
  }
  return mended_by_torch_xla(
      inquiry, {.cause = Cause::device_unknown,
                .evidence = {"The checkpoint looks for torch.xla, which does not exist."},
                .kinds = {Kind::crash}});
}

Found recomputation_removed(Inquiry& inquiry) {
  const auto& run = inquiry.run().products;
  const auto& control = inquiry.lab.run(control_of(inquiry.trial)).main().products;
  if (!inquiry.has(Kind::ineffective) || !run || !control || !compiler_removed(*run, *control)) {
    return {};
  }
  return mended_by_torch_xla(inquiry,
                             {.cause = Cause::recomputation_removed, .kinds = {Kind::ineffective}});
}

Found emptied_input(Inquiry& inquiry) {
  const Checkpoint flavour = inquiry.trial.mode.checkpoint;
  if (flavour != Checkpoint::deepspeed && flavour != Checkpoint::deepspeed_offload) return {};
  const Observation& run = inquiry.run();
  if (inquiry.value_kinds().empty() || run.steps.empty() || run.steps.front().regions.empty()) {
    return {};
  }
  Attempt cure =
      inquiry.attempt(with(inquiry.trial, Intervention::copy_inputs), "with copies of the inputs");
  if (!cure) return {};
  // An edit that the subject itself makes shows with torch's checkpoint too.
  Trial plain = inquiry.trial;
  plain.mode.checkpoint = Checkpoint::reentrant;
  if (!inquiry.attempt(plain, "")) return {};
  const Region& region = run.steps.front().regions.back();
  return Diagnosis{Cause::inplace_edit,
                   run.path(region.module),
                   region.site,
                   {"DeepSpeed empties a region's inputs when it offloads or partitions them, and "
                    "the model uses one of them again."},
                   "Hand each region a clone of any tensor that is used after it.",
                   std::move(cure)};
}

}  // namespace gradparity::suspects
