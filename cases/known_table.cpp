#include "cases/known.h"

namespace gradparity {
namespace {

Record passes(const Mode& mode, Checkpoint flavour) { return {with_checkpoint(mode, flavour)}; }

std::vector<Record> reduced_twice(const Mode& mode, const std::string& symptom) {
  return {{mode, Cause::reduced_twice, symptom}, passes(mode, Checkpoint::non_reentrant)};
}

std::vector<KnownFailure> table() {
  const Versions old_transformers{"transformers", "4.30", "4.30"};
  const Versions transformers{"transformers", "5.17", "5.27"};
  // It checkpoints a layer's call, so the layer's hooks and compiled graph lie inside the region.
  const Versions hooks_inside{"transformers", "5.17", "5.17"};
  const Versions deepspeed{"deepspeed", "0.19", "0.20"};
  const Versions torch{"torch", "2.13", "2.16"};
  const Versions torch_xla{"torch_xla", "2.9", "2.9"};
  const std::string no_graph = "element 0 of tensors does not require grad";
  const std::string reduced = "already been reduced";
  const Mode fp16{.precision = Precision::fp16};
  const Mode fp16_inside{.precision = Precision::fp16, .backward = Backward::inside};
  const Mode zero2{.parallel = Parallel::zero2};
  const Mode zero2_non_reentrant{.checkpoint = Checkpoint::non_reentrant,
                                 .parallel = Parallel::zero2};
  return {
      {"t5-opendelta",
       "OpenDelta LoRA on a frozen T5 gets no gradient",
       "t5",
       "build",
       {old_transformers},
       {{{.tuning = Tuning::lora_opendelta}, Cause::frozen_inputs, no_graph}}},
      {"t5-peft",
       "PEFT LoRA on a frozen T5 gets no gradient",
       "t5",
       "build",
       {old_transformers},
       {{{.tuning = Tuning::lora}, Cause::frozen_inputs, no_graph}}},
      {"opt-autocast",
       "OPT silently loses gradients with backward inside fp16 autocast",
       "opt",
       "build",
       {{"torch", "2.9", "2.10"}},
       {{fp16_inside, Cause::autocast_cache, "are missing"}, passes(fp16, Checkpoint::reentrant)}},
      {"baichuan-xla",
       "torch's checkpoint crashes on an XLA device, and torch_xla's works",
       "baichuan",
       "build",
       {torch_xla},
       {{{}, Cause::device_unknown, "no attribute 'xla'"}, passes({}, Checkpoint::xla)},
       Device::xla},
      {"baichuan-no-barrier",
       "XLA's compiler undoes a checkpoint that has no barrier",
       "baichuan",
       "without_barrier",
       {torch_xla},
       {{{}, Cause::recomputation_removed, "the compiler removed the recomputation"}},
       Device::xla},
      {"llama-offload",
       "Llama with DeepSpeed's checkpointing and CPU offload equals plain training",
       "llama",
       "build",
       {deepspeed, transformers},
       {passes({}, Checkpoint::deepspeed), passes({}, Checkpoint::deepspeed_offload)}},
      {"llama-planted",
       "Llama with offload has a fault in gradients of 1e-12, which allclose passes",
       "llama",
       "planted",
       {deepspeed, transformers},
       {{{Checkpoint::deepspeed_offload}, Cause::rng_not_replayed, "are wrong"}}},
      {"bart-shared",
       "A weight that two of BART's layers share is reduced twice under ZeRO-2",
       "bart",
       "shared",
       {deepspeed, transformers},
       reduced_twice(zero2, reduced)},
      {"bart-regulariser",
       "BART's regularised weights are reduced twice under ZeRO-2",
       "bart",
       "regularised",
       {deepspeed, transformers},
       reduced_twice(zero2, reduced)},
      {"old-switch",
       "A model with the old enable method ignores use_reentrant=False, and ZeRO-2 raises",
       "baichuan",
       "shared",
       {deepspeed, transformers},
       {{zero2_non_reentrant, Cause::flavour_ignored, reduced}}},
      {"bart-zero3",
       "A weight that two of BART's layers share is silently wrong under ZeRO-3",
       "bart",
       "shared",
       {{"deepspeed", "0.19", "0.19"}, hooks_inside},
       reduced_twice({.parallel = Parallel::zero3}, " wrong")},
      {"bart-fsdp2",
       "Two forwards of BART give silently wrong gradients under FSDP2",
       "bart",
       "build",
       {torch, hooks_inside},
       reduced_twice({.parallel = Parallel::fsdp2, .step = Step::two_forwards}, " wrong")},
      {"budget-dropout",
       "Under a memory budget, the compiled backward draws its dropout masks anew",
       "budget",
       "build",
       {torch},
       {{{Checkpoint::as_configured}, Cause::rng_not_replayed, " wrong"}}},
      {"data2vec-compiled",
       "A compiled layer of Data2Vec is recomputed by the graph that was made for the next",
       "data2vec",
       "build",
       {torch, hooks_inside},
       {{{Checkpoint::non_reentrant}, Cause::recompiled, "different metadata"}}}};
}

}  // namespace

const std::vector<KnownFailure>& known_failures() {
  static const std::vector<KnownFailure> all = table();
  return all;
}

}  // namespace gradparity
