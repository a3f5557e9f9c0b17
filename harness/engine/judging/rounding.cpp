#include "judging/rounding.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "judging/compiled_graphs.h"
#include "judging/effect.h"
#include "judging/exactness.h"
#include "judging/finer_dtype.h"
#include "judging/noise.h"
#include "judging/recomputation.h"
#include "judging/trace.h"
#include "judging/verdict.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using namespace thresholds;

bool is_loss(const Delta& delta) { return delta.key.role == Role::loss; }

/// Finds faults that a float64 run hides: a changed dtype, such as autocast that is not restored,
/// and code that runs for one dtype only. Returns whether the two forwards differ.
bool compare_traces(TrialCache& trials, const Comparison& comparison, const Trial& traced_baseline,
                    OpenDifferences& differences) {
  Trial traced = comparison.candidate;
  traced.tracing = Tracing::outputs;
  if (!Comparison{traced, traced_baseline}.runs(trials)) {
    differences.mark_inconclusive(
        "the two sides differ, and the subject cannot be traced to show why", every_difference);
    return false;
  }
  const Observation& run = trials.run(traced).main();
  const auto against = [&](const Trial& baseline, Sought sought) {
    return forward_divergence(trials.run(baseline).main(), run, sought);
  };
  auto other_dtype = recomputation_divergence(run, Sought::types);
  // A key-value cache holds its own dtypes, and checkpointing may turn it off.
  if (!other_dtype && against(traced_baseline, Sought::types)) {
    other_dtype = against(with(traced_baseline, Intervention::kv_cache_off), Sought::types);
  }
  if (other_dtype) {
    differences.mark_faults(
        {.experiment = Experiment::equal_dtypes, .detail = describe(*other_dtype, run)},
        every_difference);
    return false;
  }
  // Casts that a recomputation leaves in the cache are stale once the weights have moved.
  if (may_use_autocast(traced, run) && against(traced_baseline, Sought::values)) {
    const Run& uncached = trials.run(with(traced, Intervention::cast_cache_off));
    if (!uncached.failure &&
        !forward_divergence(trials.run(traced_baseline).main(), uncached.main(), Sought::values)) {
      differences.mark_faults({.experiment = Experiment::cast_cache}, every_difference);
      return false;
    }
  }
  const bool exact =
      !recomputation_divergence(run, Sought::values) && !hook_recomputation_divergence(run);
  const auto changed = exact ? std::nullopt : find_changed_recomputation(trials, comparison);
  if (changed && changed->in_graph) {
    differences.mark_faults(
        {.experiment = Experiment::equal_recomputation, .detail = changed->description},
        is_gradient);
  }
  differences.mark_passed({exact ? Experiment::equal_recomputation : Experiment::equal_dtypes});
  return !exact || against(traced_baseline, Sought::values) || differences.any(is_loss);
}

/// With equal forwards, state that the backward's rounding cannot affect must be bit-equal.
void require_equal_state(const Run& baseline, const Run& scaled, OpenDifferences& differences) {
  if (scaled.failure) return;
  Noise backward;
  backward.add(baseline, scaled);
  const auto is_fault = [&](const Delta& delta) {
    return is_state(delta.key.role) && backward.largest_anywhere(delta.key) == 0;
  };
  const auto sizes = [](const Delta& delta) {
    return Sizes{delta.difference.error_norm, 0, delta.difference.reference_norm};
  };
  differences.mark_faults(differences.measure(Experiment::equal_forward, is_fault, sizes),
                          is_fault);
}

/// Samples noise with `sample(side, 1)`, `sample(side, 2)` and so on while a `chosen` difference
/// exceeds it. Marks those that still exceed it as faults, and returns the measurement of the rest.
Measurement compare_with_noise(TrialCache& trials, const Comparison& comparison, const auto& sample,
                               const auto& chosen, OpenDifferences& differences) {
  Noise noise;
  // Noise far below one ulp leaves a loss equal in most runs, but sometimes moves it by a whole
  // ulp. So allow that much.
  const auto resolution = [](const Delta& delta) {
    return is_gradient(delta) ? 0 : delta.last_place;
  };
  const auto exceeds = [&](const Delta& delta) {
    return chosen(delta) &&
           delta.difference.error_norm > std::max(noise.limit(delta.key), resolution(delta));
  };
  const auto sizes = [&](const Delta& delta) {
    return Sizes{delta.difference.error_norm, std::max(noise.largest(delta.key), resolution(delta)),
                 delta.difference.reference_norm};
  };
  const auto is_beyond_doubt = [&](const Delta& delta) {
    const Sizes size = sizes(delta);
    return exceeds(delta) && size.error > kFarBeyondOneRepeat * size.noise &&
           size.error > std::sqrt(differences.roundoff) * delta.difference.reference_norm;
  };
  for (int index = 1; index <= kNoiseRuns && differences.any(exceeds); ++index) {
    const Trial& side =
        comparison.same_code || index % 2 == 1 ? comparison.baseline : comparison.candidate;
    noise.add(trials.run(side), trials.run(sample(side, index)));
    // Only the variants of checkpointing share samples.
    if (!comparison.same_code) trials.forget(sample(side, index));
    if (noise.runs() > 1 && differences.may_stop_early && differences.any(is_beyond_doubt)) {
      differences.mark_faults(differences.measure(Experiment::own_rounding, is_beyond_doubt, sizes),
                              is_beyond_doubt);
      differences.open.clear();
    }
  }
  if (noise.runs() < kNoiseRuns) {
    differences.mark_inconclusive(
        "the two sides differ, and runs that would measure the control's rounding fail", exceeds);
  }
  if (differences.any(exceeds)) {
    // Float64 did not show these, so nothing has yet told them from a race that struck once.
    const Comparison repeated{comparison.baseline, against_repeat(comparison.candidate).candidate};
    const std::map<Key, Delta> second = by_key(repeated.compare(trials));
    differences.mark_inconclusive(
        "the checkpointed run differed from its control once, and not when it was run again; that "
        "points to a race",
        [&](const Delta& delta) {
          const auto found = second.find(delta.key);
          return exceeds(delta) && found != second.end() && !is_plain_fault(found->second) &&
                 !exceeds(found->second);
        });
  }
  differences.mark_faults(differences.measure(Experiment::own_rounding, exceeds, sizes), exceeds);
  return differences.measure(Experiment::own_rounding, chosen, sizes);
}

/// Finds faults that show only in the comparison's own dtype, and are larger than its rounding.
void compare_with_own_rounding(TrialCache& trials, const Comparison& comparison,
                               const Trial& first_sample, bool forwards_differ,
                               OpenDifferences& differences) {
  const Trial& baseline = comparison.baseline;
  if (!forwards_differ)
    require_equal_state(trials.run(baseline), trials.run(first_sample), differences);
  const auto for_gradients = [&](const Trial& side, int index) {
    if (index == 1) return first_sample;
    const Trial scaled = with_scaled_loss(side, index);
    return forwards_differ ? with_moved_weights(scaled, index, differences.roundoff) : scaled;
  };
  // State derived from gradients would scale with the loss, so a scaled loss cannot measure it.
  const auto for_others = [&](const Trial& side, int index) {
    return with_moved_weights(side, index, differences.roundoff);
  };
  const Measurement gradients =
      compare_with_noise(trials, comparison, for_gradients, is_gradient, differences);
  const Measurement others =
      compare_with_noise(trials, comparison, for_others, std::not_fn(is_gradient), differences);
  const auto ratio = [](const Measurement& figures) {
    return figures.error.value_or(0) / figures.noise.value_or(1);
  };
  differences.mark_passed(std::ranges::max(gradients, others, {}, ratio));
}

/// A compiled graph can be neither traced nor run in float64, and its recomputation may be fused
/// into other kernels than its forward. So the noise of both passes is measured, in compiled runs.
void explain_compiled(TrialCache& trials, const Comparison& comparison,
                      OpenDifferences& differences) {
  const bool ran_finer = rerun_in_fp32(trials, comparison, differences);
  if (differences.open.empty() || !differences.explanation.faults.empty()) return;
  // Each sample may have to be compiled. With equal forwards no near tie can make the noise jump.
  differences.may_stop_early =
      !differences.any([](const Delta& delta) { return is_loss(delta) && delta.key.step == 0; });
  compare_with_own_rounding(trials, comparison, with_scaled_loss(comparison.baseline, 1), true,
                            differences);
  if (differences.roundoff <= kFloat32Roundoff || differences.open.empty()) return;
  // The noise of 16 bits could hide a fault in the model's own code, which eager mode would show.
  const CaseResult eager = judge(trials, against_control(in_eager_mode(comparison.candidate)));
  const bool has_wrong_values =
      has_kind(eager, Kind::wrong_grad) || has_kind(eager, Kind::wrong_loss);
  if (has_wrong_values || (!ran_finer && eager.status != Status::pass)) {
    differences.mark_inconclusive(
        "the two sides differ by as much as 16-bit rounding, and the case does not pass in eager "
        "mode; check it without torch.compile to see why",
        every_difference);
  }
}

/// Two programs share no trace, so the dtypes and the noise of both passes must decide.
void explain_other_code(TrialCache& trials, const Comparison& comparison,
                        OpenDifferences& differences) {
  const bool ran_finer = rerun_in_float64(trials, comparison, comparison, differences);
  if (differences.open.empty() || !differences.explanation.faults.empty()) return;
  const double limit = differences.beyond_rounding();
  differences.may_stop_early = true;
  const Trial first_sample =
      with_moved_weights(with_scaled_loss(comparison.baseline, 1), 1, differences.roundoff);
  compare_with_own_rounding(trials, comparison, first_sample, true, differences);
  differences.mark_inconclusive(kTooNoisy, [&](const Delta& delta) {
    return !ran_finer && delta.difference.error_norm > limit;
  });
}

Explanation run_experiments(TrialCache& trials, const Comparison& comparison,
                            std::vector<Delta> differing) {
  const Run& baseline = trials.run(comparison.baseline);
  OpenDifferences differences{std::move(differing),
                              roundoff(comparison.candidate, baseline.main())};
  if (!comparison.same_code) {
    explain_other_code(trials, comparison, differences);
    return differences.explanation;
  }
  if (is_compiled(trials, comparison)) {
    explain_compiled(trials, comparison, differences);
    return differences.explanation;
  }
  const bool exact =
      !differences.any(is_loss) && replays_exactly(baseline, trials.run(comparison.candidate));

  // Autocast leaves float64 alone, so unless it changed a value, one pair serves all precisions.
  const bool ran_finer =
      rerun_in_float64(trials, comparison, exact ? in_fp32(comparison) : comparison, differences) ||
      rerun_in_fp32(trials, comparison, differences);

  Trial first_sample = with_scaled_loss(comparison.baseline, 1);
  bool forwards_differ = false;
  if (exact) {
    differences.mark_passed({Experiment::equal_recomputation});
  } else if (!differences.open.empty()) {
    // Its forward is the baseline's own, so it doubles as the baseline's trace.
    first_sample.tracing = Tracing::outputs;
    forwards_differ = compare_traces(trials, comparison, first_sample, differences);
  }

  if (!differences.open.empty()) {
    compare_with_own_rounding(trials, comparison, first_sample, forwards_differ, differences);
  }

  // In 16 bits, differing forwards add noise of a few percent, which could hide a real fault.
  if (!ran_finer && forwards_differ && differences.roundoff > kFloat32Roundoff) {
    differences.mark_inconclusive(
        "the two forwards differ, and the subject runs in no finer dtype that could show why",
        every_difference);
  }
  return differences.explanation;
}

}  // namespace

Explanation explain_differences(TrialCache& trials, const Comparison& comparison,
                                std::vector<Delta> all) {
  std::erase_if(all, [](const Delta& delta) { return delta.relation != Relation::differs; });
  if (all.empty()) return {.measurements = {{Experiment::equal_bits}}};
  const uint64_t both =
      hash_tensors(trials.run(comparison.candidate), hash_tensors(trials.run(comparison.baseline)));
  if (!trials.explained.contains(both)) {
    Explanation found = run_experiments(trials, comparison, std::move(all));
    trials.explained[both] = std::move(found);
  }
  return trials.explained[both];
}

}  // namespace gradparity
