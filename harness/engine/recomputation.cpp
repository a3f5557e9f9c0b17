#include "engine/recomputation.h"

#include <algorithm>

namespace gradparity {
namespace {

std::optional<Divergence> first_change(const Observation& run) {
  // A recomputation that stops early ends in torch's own operators, which shows nothing.
  const auto in_a_region = recomputation_divergence(run, Sought::results);
  return in_a_region ? in_a_region : hook_recomputation_divergence(run);
}

bool repeats_itself(Lab& lab, const Trial& trial) {
  Trial again = control_of(trial);
  again.repeat = 1;
  return same_results(lab.run(control_of(trial)), lab.run(again));
}

/// It takes a full trace, which has each operator's inputs and the generators around each region.
bool may_be_another_kernel(const Observation& run, const Divergence& divergence) {
  const auto [forward, again] = divergence.ops;
  if (divergence.how == Divergence::How::type) return false;
  if (divergence.by_hooks) return forward->grad_enabled != again->grad_enabled;
  const StepRecord& step = run.steps[divergence.step];
  if (divergence.how == Divergence::How::operators) return step.regions[divergence.region].reentrant();
  const bool generator_moved = std::ranges::any_of(step.changes, [&](const Change& change) {
    return change.region == divergence.region && change.moment == Moment::between &&
           change.slot.holder == Holder::generator;
  });
  return !generator_moved && forward->arguments == again->arguments &&
         std::ranges::equal(forward->inputs, again->inputs, {}, &Value::fingerprint, &Value::fingerprint);
}

}  // namespace

std::optional<ChangedRecomputation> find_changed_recomputation(Lab& lab, const Trial& trial) {
  Trial traced = trial;
  traced.tracing = Tracing::outputs;
  const Observation& first_look = lab.run(traced).main();
  const std::optional<Divergence> seen = first_change(first_look);
  if (!seen || !repeats_itself(lab, trial)) return {};

  traced.tracing = Tracing::full;
  traced.steps = seen->step + 1;
  if (seen->region >= 0 &&
      first_look.steps[seen->step].regions[seen->region].kind == RegionKind::reentrant) {
    // A reentrant forward records no graph. This shows whether that alone is the reason.
    traced = with(traced, Intervention::force_flavour);
    traced.mode.checkpoint = Checkpoint::non_reentrant;
  }
  const Observation& run = lab.run(traced).main();
  const std::optional<Divergence> divergence = first_change(run);
  if (!divergence || may_be_another_kernel(run, *divergence)) return {};
  const Op& op = divergence->op();
  return ChangedRecomputation{describe(*divergence, run), !op.edited.empty()};
}

}  // namespace gradparity
