#include "engine/recomputation.h"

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

/// It takes a full trace.
bool may_be_another_kernel(const Divergence& divergence) {
  const auto [forward, again] = divergence.ops;
  if (divergence.how == Divergence::How::type) return false;
  if (divergence.how == Divergence::How::operators)
    return forward->grad_enabled != again->grad_enabled;
  return same_operands(*forward, *again) && forward->random_state == again->random_state;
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
  if (!divergence || may_be_another_kernel(*divergence)) return {};
  const Op& op = divergence->op();
  return ChangedRecomputation{describe(*divergence, run), !op.edited.empty()};
}

}  // namespace gradparity
