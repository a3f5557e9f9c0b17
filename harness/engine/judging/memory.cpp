#include "judging/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "judging/effect.h"
#include "judging/structure.h"
#include "judging/trace.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using thresholds::kRandomStateBytes;

/// Bytes of one pass.
struct Retention {
  PassIndex pass;
  int64_t kept = 0;        ///< Alive inside the regions when backward starts.
  int64_t would_hold = 0;  ///< The same without checkpointing.
  int64_t outputs = 0;
  int64_t stale = 0;  ///< Held by recomputations whose backward is over.
  int64_t left = 0;   ///< After the backward, beyond what the control leaves.
  int recomputations = 0;
  bool hooks_only = false;  ///< It has no region, so `kept` is unknown.
};

bool most_of(int64_t part, int64_t whole) {
  return part > 0 &&
         static_cast<double>(part) > thresholds::kMostKeptShare * static_cast<double>(whole);
}

/// Whether `bytes` is large beside the regions' outputs, unlike a statistic such as a norm's mean.
bool substantial(int64_t bytes, const Retention& memory) {
  return most_of(bytes + 1, memory.outputs);
}

std::optional<KeptMemory> kept_memory(const Retention& memory) {
  const int64_t freed = memory.would_hold - memory.kept;
  if (memory.hooks_only && freed <= memory.recomputations * kRandomStateBytes) {
    return {
        {false,
         "modules are recomputed, yet the forward holds as much memory as without checkpointing"}};
  }
  if (most_of(memory.kept, memory.would_hold) && substantial(memory.kept, memory)) {
    return {
        {false,
         fmt::format("the regions still hold {} of activations, against {} without checkpointing",
                     describe_bytes(memory.kept),
                     describe_bytes(std::max<int64_t>(memory.would_hold, 0)))}};
  }
  if (freed <= 0) return {};
  // The last recomputation cannot be stale yet, so its share does not count.
  const int count = memory.recomputations;
  if (count > 1 && most_of(memory.stale, freed / count * (count - 1)) &&
      substantial(memory.stale, memory)) {
    return {
        {true, fmt::format("recomputed activations are not freed as the backward goes on: {} pile "
                           "up, of the {} that the forward freed",
                           describe_bytes(memory.stale), describe_bytes(freed))}};
  }
  if (most_of(memory.left, freed) && substantial(memory.left, memory)) {
    return {
        {true,
         fmt::format(
             "recomputation leaves {} alive after the backward, of the {} that the forward freed",
             describe_bytes(memory.left), describe_bytes(freed))}};
  }
  return {};
}

std::vector<int> regions_of(const StepRecord& step, const PassMemory& pass,
                            const Observation& control) {
  std::vector<int> regions = switched_regions(step, control);
  std::erase_if(regions,
                [&](int index) { return index < pass.first_region || index >= pass.end_region; });
  return regions;
}

std::optional<Retention> measure(TrialCache& trials, const Trial& trial) {
  const Run& run = trials.run(trial);
  const Run& control = trials.run(control_of(trial));
  if (run.failure || control.failure) return {};
  const std::optional<PassIndex> measured = measured_pass(run.main(), control.main());
  if (!measured) return {};
  const StepRecord& step = run.main().steps[measured->step];
  const PassMemory& pass = measured->in(run.main());
  const PassMemory& plain = measured->in(control.main());
  const std::vector<int> regions = regions_of(step, pass, control.main());
  Retention memory{.pass = *measured, .recomputations = pass.recomputations};
  memory.hooks_only = regions.empty() && memory.recomputations > 0;
  int64_t bookkeeping = memory.hooks_only ? memory.recomputations * kRandomStateBytes : 0;
  for (const int index : regions) {
    const Region& region = step.regions[index];
    bookkeeping += kRandomStateBytes;
    if (region.span < 0) continue;
    const int outer = checkpoint_around(step, step.spans[region.span].parent);
    if (std::ranges::contains(regions, outer)) continue;
    // A custom checkpoint does its bookkeeping inside its own forward. DeepSpeed's keeps the CPU's
    // state a second time, as that of its accelerator.
    const int64_t own =
        region.kind == RegionKind::function ? region.input_bytes + 2 * kRandomStateBytes : 0;
    memory.kept += std::max<int64_t>(region.kept_bytes - own, 0);
    memory.outputs += region.output_bytes;
  }
  memory.would_hold = plain.held - (pass.held - memory.kept - bookkeeping);
  // A tensor that a module stores in its forward is replaced on recomputation, so it is not stale.
  memory.stale = pass.stale - memory.kept;
  memory.left = pass.left - plain.left - bookkeeping;
  return memory;
}

/// Of what the regions' forwards leave alive, the bytes that are no activations. An activation
/// depends on both the batch and the weights; a derived weight or a table lacks one of the two.
/// In a training script, all that comes from outside the model is taken for the batch.
int64_t bytes_of_weights_and_tables(const Observation& run, const PassIndex& index) {
  const StepRecord& step = run.steps.at(index.step);
  const PassMemory& pass = index.in(run);
  const bool is_script = !run.program.empty();
  struct Origin {
    bool from_batch = false;
    bool from_weights = false;
    bool in_region = false;
  };
  std::map<uint64_t, Origin> storages;
  for (const uint64_t address : pass.batch_storages) storages[address].from_batch = true;
  for (const uint64_t address : pass.buffer_storages) storages[address] = {};
  std::set<uint64_t> made;
  for (const Op* op : forward_ops(step)) {
    Origin origin{.in_region = checkpoint_around(step, op->span) >= 0};
    origin.from_batch = is_script && op->inputs.empty() && !origin.in_region;
    for (const Value& input : op->inputs) {
      const auto known = storages.find(input.storage);
      // The result of an operator that the trace cannot see into is taken for an activation.
      const bool unseen = input.storage == 0 ||
                          (!made.contains(input.id) && !input.parameter &&
                           pass.held_storages.contains(input.storage) && known == storages.end());
      const Origin source = known == storages.end()
                                ? Origin{.from_batch = is_script && !input.parameter}
                                : known->second;
      origin.from_batch |= unseen || source.from_batch;
      origin.from_weights |= unseen || source.from_weights || input.parameter;
    }
    for (const Value& output : op->outputs) {
      const bool is_view = std::ranges::contains(op->inputs, output.storage, &Value::storage);
      if (is_view && op->edited.empty()) {
        if (op->inputs.front().parameter) storages[output.storage].from_weights = true;
      } else {
        storages[output.storage] = origin;
      }
      made.insert(output.id);
    }
  }
  int64_t bytes = 0;
  for (const auto& [address, size] : pass.held_storages) {
    const auto found = storages.find(address);
    if (found == storages.end() || !found->second.in_region) continue;
    if (!found->second.from_batch || !found->second.from_weights) bytes += size;
  }
  return bytes;
}

}  // namespace

std::optional<PassIndex> measured_pass(const Observation& run, const Observation& control) {
  for (size_t index = std::min(run.steps.size(), control.steps.size()); index-- > 0;) {
    const StepRecord& step = run.steps[index];
    const bool hooks_only = switched_regions(step, control).empty();
    for (size_t pass = std::min(step.passes.size(), control.steps[index].passes.size());
         pass-- > 0;) {
      const PassMemory& memory = step.passes[pass];
      if (hooks_only ? memory.recomputations > 0 : !regions_of(step, memory, control).empty())
        return {{index, pass}};
    }
  }
  return {};
}

std::string describe_bytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  return size >= 1e3 ? fmt::format("{:.0f} kB", size / 1e3) : fmt::format("{} B", bytes);
}

std::optional<KeptMemory> find_kept_memory(TrialCache& trials, const Trial& checkpointed) {
  Trial trial = checkpointed;
  // These interventions keep copies of their own.
  trial.restored.clear();
  std::erase(trial.interventions, Intervention::copy_inputs);
  std::optional<Retention> memory = measure(trials, trial);
  // Each experiment removes one harmless reason for kept memory. A failed one is ignored.
  const auto measure_instead = [&](const Trial& other) {
    if (!memory || !kept_memory(*memory)) return;
    if (const auto remeasured = measure(trials, other)) {
      memory = remeasured;
      trial = other;
    }
  };
  if (may_use_autocast(trial, trials.run(trial).main())) {
    // Autocast's cache keeps the casts of weights.
    measure_instead(with(trial, Intervention::cast_cache_off));
  }
  // A wrapper gathers parameters inside regions.
  Trial alone = trial;
  alone.mode.parallel = Parallel::none;
  measure_instead(alone);
  // A selective policy keeps results on purpose. The user's own must still free something.
  if (memory &&
      (traits(trial.mode.checkpoint).keeps_results || memory->kept < memory->would_hold)) {
    measure_instead(with(trial, Intervention::no_selective_policy));
  }
  if (!memory || !kept_memory(*memory)) return {};

  trial.tracing = Tracing::full;
  if (const Run& traced = trials.run(trial); !traced.failure) {
    const int64_t other =
        std::min(memory->kept, bytes_of_weights_and_tables(traced.main(), memory->pass));
    memory->kept -= other;
    memory->would_hold -= other;
  }
  return kept_memory(*memory);
}

}  // namespace gradparity
