#include "judging/recomputation.h"

#include <algorithm>
#include <set>

namespace gradparity {
namespace {

std::optional<Divergence> first_change(const Observation& run, Sought sought) {
  const auto in_a_region = recomputation_divergence(run, sought);
  return in_a_region ? in_a_region : hook_recomputation_divergence(run, sought);
}

/// Needs a full trace.
bool may_be_another_kernel(const Divergence& divergence) {
  const auto [forward, recomputed_op] = divergence.ops;
  if (divergence.how == Divergence::How::type) return false;
  if (divergence.how == Divergence::How::operators)
    return forward->grad_enabled != recomputed_op->grad_enabled;
  return same_operands(*forward, *recomputed_op) &&
         forward->random_state == recomputed_op->random_state;
}

/// A hand-written backward need not repeat its forward. A reversible layer runs other operators,
/// and rebuilds its inputs from its outputs, which rounds. It takes a full trace.
bool may_be_rebuilt(const Divergence& divergence, const Observation& run) {
  const StepRecord& step = run.steps[divergence.step];
  if (divergence.region >= 0 && step.regions[divergence.region].kind != RegionKind::function)
    return false;
  if (divergence.how != Divergence::How::value) return divergence.how == Divergence::How::operators;
  const Op* forward = divergence.ops.first;
  const Op* recomputed_op = divergence.ops.second;
  if (forward->random_state != recomputed_op->random_state ||
      forward->arguments != recomputed_op->arguments)
    return false;
  // The tensors that the forward made from this operator on, and those derived from them.
  std::set<uint64_t> later;
  const auto is_later = [&](const Value& value) { return later.contains(value.fingerprint); };
  for (const Op* op = forward; op < recomputed_op; ++op) {
    if (op->backward && std::ranges::none_of(op->inputs, is_later)) continue;
    for (const Value& output : op->outputs) later.insert(output.fingerprint);
  }
  std::vector<Value> changed = recomputed_op->inputs;
  std::erase_if(changed, [&](const Value& input) {
    return std::ranges::contains(forward->inputs, input.fingerprint, &Value::fingerprint);
  });
  // A value that the forward itself made is stale, and not rebuilt.
  return std::ranges::any_of(changed, [&](const Value& input) {
    return is_later(input) && std::any_of(forward, recomputed_op, [&](const Op& op) {
             return op.backward &&
                    std::ranges::contains(op.outputs, input.fingerprint, &Value::fingerprint);
           });
  });
}

std::optional<ChangedRecomputation> find_change(TrialCache& trials, const Comparison& comparison,
                                                Sought sought) {
  Trial traced = comparison.candidate;
  traced.tracing = Tracing::outputs;
  const Observation& first_trace = trials.run(traced).main();
  const std::optional<Divergence> seen = first_change(first_trace, sought);
  if (!seen || !repeats_exactly(trials, comparison.baseline)) return {};

  traced.tracing = Tracing::full;
  traced.steps = seen->step + 1;
  if (seen->region >= 0 &&
      first_trace.steps[seen->step].regions[seen->region].kind == RegionKind::reentrant) {
    // A reentrant forward records no graph. This shows whether that alone is the reason.
    traced = with(traced, Intervention::force_flavour);
    traced.mode.checkpoint = Checkpoint::non_reentrant;
  }
  const Observation& run = trials.run(traced).main();
  const std::optional<Divergence> divergence = first_change(run, sought);
  if (!divergence || may_be_another_kernel(*divergence)) return {};
  if (sought == Sought::results && may_be_rebuilt(*divergence, run)) return {};
  return ChangedRecomputation{.description = describe(*divergence, run),
                              .in_graph = sought == Sought::graph,
                              .in_place = !divergence->op().edited.empty()};
}

}  // namespace

std::optional<ChangedRecomputation> find_changed_recomputation(TrialCache& trials,
                                                               const Comparison& comparison) {
  // Not `Sought::values`: a recomputation that stops early ends in torch's own operators.
  const auto first = find_change(trials, comparison, Sought::results);
  if (!first) return {};
  auto in_graph = find_change(trials, comparison, Sought::graph);
  // Report the first change, which is nearer to the cause, unless it only updates state.
  if (in_graph && !first->in_place) in_graph->description = first->description;
  return in_graph ? in_graph : first;
}

}  // namespace gradparity
