#include "judging/rounding.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "judging/exactness.h"
#include "judging/noise.h"
#include "judging/recomputation.h"
#include "judging/trace.h"
#include "recording/system_memory.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

using namespace thresholds;

/// The unit roundoff of the coarsest type in which the trial computes.
double roundoff(const Trial& trial, const Observation& control) {
  int bits = 53;
  for (const ParameterInfo& one : control.parameters) {
    if (one.bits > 0) bits = std::min(bits, one.bits);
  }
  if (control.parameters.empty()) bits = 24;
  if (trial.mode.precision == Precision::bf16) bits = std::min(bits, 8);
  if (trial.mode.precision == Precision::fp16) bits = std::min(bits, 11);
  return std::ldexp(1.0, -bits);
}

bool is_gradient(const Delta& delta) { return delta.key.role == Role::gradient; }
bool every_difference(const Delta& /*delta*/) { return true; }

Deltas only_differing(Deltas all) {
  std::erase_if(all, [](const Delta& delta) { return delta.relation != Relation::differs; });
  return all;
}

bool fits_in_float64(const Run& control) {
  int64_t elements = 0;
  for (const ParameterInfo& one : control.main().parameters) elements += one.elements;
  return kFloat64BytesPerWeight * elements * std::ssize(control.ranks) < available_memory();
}

class Experiments {
 public:
  Experiments(TrialCache& trials, const Trial& trial, Deltas open)
      : trials_(trials),
        trial_(trial),
        control_(control_of(trial)),
        open_(std::move(open)),
        roundoff_(roundoff(trial, trials.run(control_).main())) {}

  Explanation run() {
    const bool exact =
        std::ranges::count(open_, Role::loss, [](auto& one) { return one.key.role; }) == 0 &&
        replays_exactly(trials_.run(control_), trials_.run(trial_));
    // Autocast leaves float64 alone, so unless it changed a value, one pair serves all precisions.
    const bool ran_finer = in_float64(exact ? in_fp32(trial_) : trial_) || without_float64();
    if (exact) {
      passed("recomputation is bit-equal");
    } else if (!open_.empty()) {
      compare_traces();
    }
    if (!open_.empty()) against_noise();
    // In 16 bits, another forward brings noise of a few percent, which a real fault could hide in.
    if (!ran_finer && forward_differs_ && roundoff_ > kFloat32Roundoff) {
      mark_inconclusive(
          "the two forwards differ, and the subject runs in no finer type that could show why",
          every_difference);
    }
    if (!result_.faults.empty() || !result_.doubt.empty()) result_.cleared.clear();
    return result_;
  }

 private:
  void passed(std::string_view test) {
    result_.cleared += result_.cleared.empty() ? "" : "; ";
    result_.cleared += test;
  }

  /// Moves the open differences for which `is_fault` holds to the faults.
  void mark_fault(const std::string& proof, const auto& is_fault) {
    std::erase_if(open_, [&](const Delta& delta) {
      if (!is_fault(delta)) return false;
      result_.faults.insert(delta.key);
      if (result_.proof.empty()) result_.proof = proof;
      return true;
    });
  }

  void mark_inconclusive(const std::string& reason, const auto& is_doubtful) {
    if (std::erase_if(open_, is_doubtful) > 0 && result_.doubt.empty()) result_.doubt = reason;
  }

  /// How far `control` differs from itself. One repeat may come close to it by chance, so more are
  /// run while an open difference, as `error` gives it, is not far above what they have shown.
  Noise unsteadiness(Trial control, const auto& error) {
    const Run& first = trials_.run(control);
    Noise noise;
    const auto undecided = [&](const Delta& delta) {
      const double own = noise.largest_anywhere(delta.key);
      return error(delta) > kWidestMargin * own && error(delta) < kFarBeyondOneRepeat * own;
    };
    do {
      ++control.repeat;
      noise.add(first, trials_.run(control));
    } while (control.repeat < kNoiseRuns && std::ranges::any_of(open_, undecided));
    return noise;
  }

  /// Rounding shrinks with the type and a fault does not. False if the subject cannot run so.
  bool in_float64(Trial wide) {
    wide.float64 = true;
    if (!fits_in_float64(trials_.run(control_))) {
      result_.notes.emplace_back("no run in float64 was made, since the memory for it is not free");
      return false;
    }
    if (roundoff_ < kFloat32Roundoff) return false;
    if (trials_.run(control_of(wide)).failure || trials_.run(wide).failure) {
      result_.notes.emplace_back(
          "the subject does not run in float64, so a fault smaller than its rounding cannot show");
      return false;
    }
    const Run& control = trials_.run(control_of(wide));
    const std::map<Key, Delta> again = by_key(deltas(control, trials_.run(wide)));
    const auto unscaled = [&](const Delta& delta) {
      return delta.key.role == Role::gradient ? wide.loss_scale / trial_.loss_scale : 1;
    };
    // Where terms cancel, as in a key bias, only the rounding itself shows how large they were.
    const auto terms = [&](const Delta& delta) {
      return unscaled(delta) *
             std::max(delta.difference.reference_norm, delta.difference.error_norm / roundoff_);
    };
    const auto remainder = [&](const Delta& delta) {
      const auto found = again.find(delta.key);
      if (found == again.end()) return 0.0;
      const Relation relation = found->second.relation;
      if (relation == Relation::equal || relation == Relation::unused) return 0.0;
      return relation == Relation::differs ? found->second.difference.error_norm : HUGE_VAL;
    };
    const auto persists = [&](const Delta& delta) {
      return remainder(delta) > kVanished * terms(delta);
    };
    const auto largest_remainder = [&] {
      double largest = 0;
      for (const Delta& delta : open_) {
        if (remainder(delta) > 0) largest = std::max(largest, remainder(delta) / terms(delta));
      }
      return largest;
    };
    if (std::ranges::any_of(open_, persists)) {
      const Noise unsteady = unsteadiness(control_of(wide), remainder);
      mark_inconclusive(
          "the control differs from itself, so the subject has randomness that no seed fixes",
          [&](const Delta& delta) {
            return persists(delta) &&
                   remainder(delta) <= kWidestMargin * unsteady.largest_anywhere(delta.key);
          });

      Trial other = control_of(wide);
      other.jitter = 1;
      Noise narrow;
      narrow.add(control, trials_.run(other));
      mark_fault("the difference remains in float64", [&](const Delta& delta) {
        const double most = kFloat32Remainder * unscaled(delta) * delta.difference.reference_norm;
        const double noise = is_gradient(delta) ? narrow.largest_anywhere(delta.key) : 0;
        return persists(delta) && remainder(delta) > kWidestMargin * std::min(noise, most);
      });
    }
    passed(fmt::format("{} (relative error {:.1g})",
                       std::ranges::any_of(open_, persists)
                           ? "shrinks in float64 to the noise of operators that stay in float32"
                           : "vanishes in float64",
                       largest_remainder()));
    return true;
  }

  /// The finest type left is then fp32, where the control's own rounding is the measure. False if
  /// that is no finer than the case's own type, or if the subject cannot run in it.
  bool without_float64() {
    const Noise unsteady =
        unsteadiness(control_, [](const Delta& delta) { return delta.difference.error_norm; });
    double largest = 0;
    for (const Delta& delta : open_) largest = std::max(largest, delta.difference.reference_norm);
    // Halfway between one rounding and the gradient's own size, on a logarithmic scale.
    const double beyond_rounding = std::sqrt(roundoff_) * largest;
    mark_inconclusive(
        "the control differs from itself by more than rounding", [&](const Delta& delta) {
          const double own = unsteady.largest_anywhere(delta.key);
          return own > beyond_rounding && delta.difference.error_norm <= kWidestMargin * own;
        });
    const Trial plain = in_fp32(trial_);
    if (roundoff(plain, trials_.run(control_).main()) >= roundoff_ ||
        trials_.run(control_of(plain)).failure || trials_.run(plain).failure) {
      return false;
    }
    const Explanation finer = explain_differences(
        trials_, plain, only_differing(deltas(trials_.run(control_of(plain)), trials_.run(plain))));
    mark_fault("the difference remains in fp32",
               [&](const Delta& delta) { return finer.faults.contains(delta.key); });
    mark_inconclusive(finer.doubt, [&](const Delta&) { return !finer.doubt.empty(); });
    passed(fmt::format("in fp32: [{}]", finer.cleared));
    return true;
  }

  /// A run of the control in which only roundings change: those of the backward pass by a scaled
  /// loss, and those of the forward by moved weights.
  [[nodiscard]] Trial noise_trial(int index, bool scale_loss, bool move_weights) const {
    Trial trial = control_;
    if (scale_loss) trial.jitter = index;
    if (move_weights) {
      trial.weight_jitter = roundoff_;
      trial.weight_jitter_seed = index;
    }
    // The first doubles as the control's trace, since its forward is the control's own.
    if (index == 1 && !move_weights && traced_) trial.tracing = Tracing::outputs;
    return trial;
  }

  /// Float64 erases a change of precision, such as autocast that is not restored, and any fault in
  /// code that runs only for one type.
  void compare_traces() {
    traced_ = true;
    Trial traced = trial_;
    traced.tracing = Tracing::outputs;
    const Trial reference = noise_trial(1, /*scale_loss=*/true, /*move_weights=*/false);
    if (trials_.run(traced).failure || trials_.run(reference).failure) {
      mark_inconclusive("the two sides differ, and the subject cannot be traced to show why",
                        every_difference);
      return;
    }
    const Observation& run = trials_.run(traced).main();
    const auto against = [&](const Trial& control, Sought sought) {
      return forward_divergence(trials_.run(control).main(), run, sought);
    };
    auto change = recomputation_divergence(run, Sought::types);
    // A key-value cache holds its own types, and checkpointing may turn it off.
    if (!change && against(reference, Sought::types)) {
      change = against(with(reference, Intervention::kv_cache_off), Sought::types);
    }
    if (change) return mark_fault(describe(*change, run), every_difference);
    const bool exact =
        !recomputation_divergence(run, Sought::values) && !hook_recomputation_divergence(run);
    const auto changed = exact ? std::nullopt : find_changed_recomputation(trials_, trial_);
    if (changed && changed->in_graph) mark_fault(changed->description, is_gradient);
    forward_differs_ =
        !exact || against(reference, Sought::values) ||
        std::ranges::count(open_, Role::loss, [](auto& one) { return one.key.role; }) > 0;
    passed(exact ? "recomputation is bit-equal" : "recomputation keeps every type");
  }

  /// Runs `trial_of(1)`, `trial_of(2)` and so on while one of the `chosen` differences is beyond
  /// what they have shown, and makes faults of those that still are. Gives the largest ratio of a
  /// difference to its noise among the rest.
  double against_samples(const auto& chosen, const auto& trial_of) {
    Noise noise;
    // Noise far below the last place of a loss leaves it equal in nearly every run, and now and
    // then moves it to the next value.
    const auto resolution = [](const Delta& delta) {
      return is_gradient(delta) ? 0 : delta.last_place;
    };
    const auto exceeds = [&](const Delta& delta) {
      return chosen(delta) &&
             delta.difference.error_norm > std::max(noise.limit(delta.key), resolution(delta));
    };
    for (int index = 1; index <= kNoiseRuns && std::ranges::any_of(open_, exceeds); ++index) {
      noise.add(trials_.run(control_), trials_.run(trial_of(index)));
    }
    if (noise.runs() < kNoiseRuns) {
      mark_inconclusive(
          "the two sides differ, and runs that would measure the control's rounding fail", exceeds);
    }
    mark_fault("the difference is larger than the control's own rounding", exceeds);
    double ratio = 0;
    for (const Delta& delta : open_) {
      const double own = std::max(noise.largest(delta.key), resolution(delta));
      if (chosen(delta)) ratio = std::max(ratio, delta.difference.error_norm / own);
    }
    return ratio;
  }

  /// Catches what happens only in the case's own type, and is larger than its rounding.
  void against_noise() {
    const auto for_gradients = [&](int index) {
      return noise_trial(index, /*scale_loss=*/true, index > 1 && forward_differs_);
    };
    if (!forward_differs_ && !trials_.run(for_gradients(1)).failure) {
      // State that the backward's roundings do not reach has no reason at all to differ.
      Noise backward;
      backward.add(trials_.run(control_), trials_.run(for_gradients(1)));
      mark_fault("it is made from a forward that is the same on both sides",
                 [&](const Delta& delta) {
                   return is_state(delta.key.role) && backward.largest_anywhere(delta.key) == 0;
                 });
    }
    const double gradients = against_samples(is_gradient, for_gradients);
    // State that is made from gradients would follow a scaled loss, and that is no rounding.
    const double others = against_samples(std::not_fn(is_gradient), [&](int index) {
      return noise_trial(index, /*scale_loss=*/false, /*move_weights=*/true);
    });
    passed(fmt::format("within the control's own rounding (at most {:.2g} times its size)",
                       std::max(gradients, others)));
  }

  TrialCache& trials_;
  Trial trial_;
  Trial control_;
  Deltas open_;
  double roundoff_;
  bool traced_ = false;
  bool forward_differs_ = false;
  Explanation result_;
};

}  // namespace

Explanation explain_differences(TrialCache& trials, const Trial& trial, const Deltas& differing) {
  if (differing.empty()) return {{}, "", "", "equal bits"};
  const uint64_t both =
      hash_tensors(trials.run(trial), hash_tensors(trials.run(control_of(trial))));
  if (!trials.explained.contains(both)) {
    Explanation found = Experiments(trials, trial, differing).run();
    trials.explained[both] = std::move(found);
  }
  return trials.explained[both];
}

}  // namespace gradparity
