#include "engine/rounding.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/exactness.h"
#include "engine/room.h"
#include "engine/trace.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

/// The largest error that each tensor has shown between controls, in any step or rank.
class Noise {
 public:
  void add(const Run& control, const Run& again) {
    for (const Delta& delta : deltas(control, again)) {
      double& largest = largest_[{delta.key.role, delta.key.name}];
      largest = std::max(largest, delta.difference.error_norm);
    }
  }
  [[nodiscard]] double of(const Key& key) const {
    const auto found = largest_.find({key.role, key.name});
    return found == largest_.end() ? 0 : found->second;
  }

 private:
  std::map<std::pair<Role, std::string>, double> largest_;
};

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

/// Whether the subject may be using a coarser type of its own. This only calls for more
/// experiments; it decides nothing.
bool beyond_float32(const Deltas& differing) {
  return std::ranges::any_of(differing, [](const Delta& delta) {
    return delta.relative() > 0x1p-16 && delta.relative() < 0x1p-3;
  });
}

Deltas only_differing(Deltas all) {
  std::erase_if(all, [](const Delta& delta) { return delta.relation != Relation::differs; });
  return all;
}

/// Weights and gradients of eight bytes each, and as much again for the rest.
bool fits_in_float64(const Run& control) {
  int64_t elements = 0;
  for (const ParameterInfo& one : control.main().parameters) elements += one.elements;
  return 32 * elements * std::ssize(control.ranks) < available_memory();
}

class Experiments {
 public:
  Experiments(Lab& lab, const Trial& trial, Deltas open)
      : lab_(lab),
        trial_(trial),
        control_(control_of(trial)),
        open_(std::move(open)),
        roundoff_(roundoff(trial, lab.run(control_).main())),
        coarse_(roundoff_ > 0x1p-24 || beyond_float32(open_)) {}

  Explanation run() {
    const bool exact =
        std::ranges::count(open_, Role::loss, [](auto& one) { return one.key.role; }) == 0 &&
        replays_exactly(lab_.run(control_), lab_.run(trial_));
    // Autocast leaves float64 alone, so unless it changed a value, one pair serves all precisions.
    if (!in_float64(exact ? in_fp32(trial_) : trial_)) without_float64();
    if (exact) {
      passed("recomputation is bit-equal");
    } else if (!open_.empty() && coarse_) {
      check_types();
    }
    if (!open_.empty()) against_noise();
    if (!result_.faults.empty() || !result_.doubt.empty()) result_.cleared.clear();
    return result_;
  }

 private:
  void passed(std::string_view test) {
    result_.cleared += result_.cleared.empty() ? "" : "; ";
    result_.cleared += test;
  }

  /// Moves the open differences for which `is_fault` holds to the faults.
  void convict(const std::string& proof, const auto& is_fault) {
    std::erase_if(open_, [&](const Delta& delta) {
      if (!is_fault(delta)) return false;
      result_.faults.insert(delta.key);
      if (result_.proof.empty()) result_.proof = proof;
      return true;
    });
  }

  void doubt(const std::string& reason, const auto& is_doubtful) {
    if (std::erase_if(open_, is_doubtful) > 0 && result_.doubt.empty()) result_.doubt = reason;
  }

  /// How far `control` differs from itself. One repeat may come close to it by chance, so more are
  /// run while an open difference, as `error` gives it, is not far above what they have shown.
  Noise unsteadiness(Trial control, const auto& error) {
    constexpr double kFar = 4096;
    const Run& first = lab_.run(control);
    Noise noise;
    const auto undecided = [&](const Delta& delta) {
      const double own = noise.of(delta.key);
      return error(delta) > kMargin * own && error(delta) < kFar * own;
    };
    do {
      ++control.repeat;
      noise.add(first, lab_.run(control));
    } while (control.repeat < kNoiseTrials && std::ranges::any_of(open_, undecided));
    return noise;
  }

  /// Rounding shrinks with the type and a fault does not. False if the subject cannot run so.
  bool in_float64(Trial wide) {
    wide.float64 = true;
    if (!fits_in_float64(lab_.run(control_))) {
      passed("no room for a run in float64");
      return false;
    }
    if (roundoff_ < 0x1p-24 || lab_.run(control_of(wide)).failure || lab_.run(wide).failure) {
      return false;
    }
    const Run& control = lab_.run(control_of(wide));
    const std::map<Key, Delta> again = by_key(deltas(control, lab_.run(wide)));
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
    passed("vanishes in float64");
    if (std::ranges::none_of(open_, persists)) return true;

    const Noise unsteady = unsteadiness(control_of(wide), remainder);
    doubt("the control differs from itself, so the subject has randomness that no seed fixes",
          [&](const Delta& delta) {
            return persists(delta) && remainder(delta) <= kMargin * unsteady.of(delta.key);
          });

    // An operator with no float64 kernel of its own may still round as float32 does.
    Trial other = control_of(wide);
    other.jitter = 1;
    Noise narrow;
    narrow.add(control, lab_.run(other));
    convict("the difference remains in float64", [&](const Delta& delta) {
      const double noise = std::min(narrow.of(delta.key),
                                    0x1p-20 * unscaled(delta) * delta.difference.reference_norm);
      return persists(delta) && remainder(delta) > kMargin * noise;
    });
    return true;
  }

  /// The finest type left is then fp32, where the control's own rounding is the measure.
  void without_float64() {
    const Noise unsteady =
        unsteadiness(control_, [](const Delta& delta) { return delta.difference.error_norm; });
    double largest = 0;
    for (const Delta& delta : open_) largest = std::max(largest, delta.difference.reference_norm);
    doubt("the control differs from itself by more than rounding", [&](const Delta& delta) {
      const double own = unsteady.of(delta.key);
      return own > std::sqrt(roundoff_) * largest && delta.difference.error_norm <= kMargin * own;
    });
    if (trial_.mode.precision == Precision::fp32) return;
    const Trial plain = in_fp32(trial_);
    if (lab_.run(control_of(plain)).failure || lab_.run(plain).failure) {
      doubt("the two sides differ, and the subject runs in no finer type that could show why",
            [](const Delta&) { return true; });
      return;
    }
    const Explanation finer = explain_differences(
        lab_, plain, only_differing(deltas(lab_.run(control_of(plain)), lab_.run(plain))));
    convict("the difference remains in fp32",
            [&](const Delta& delta) { return finer.faults.contains(delta.key); });
    doubt(finer.doubt, [&](const Delta&) { return !finer.doubt.empty(); });
    passed("rounding alone in fp32");
  }

  [[nodiscard]] Trial noise_trial(int index) const {
    Trial trial = control_;
    trial.jitter = index;
    // The first doubles as the control's trace, since its forward is the control's own.
    if (index == 1 && traced_) trial.tracing = Tracing::outputs;
    if (index > 1 && forward_differs_) trial.weight_jitter = roundoff_;
    return trial;
  }

  /// Float64 erases a change of precision, such as autocast that is not restored.
  void check_types() {
    traced_ = true;
    Trial traced = trial_;
    traced.tracing = Tracing::outputs;
    Trial reference = noise_trial(1);
    if (lab_.run(traced).failure || lab_.run(reference).failure) {
      doubt("the two sides differ, and the subject cannot be traced to show why",
            [](const Delta&) { return true; });
      return;
    }
    const Observation& run = lab_.run(traced).main();
    const auto against = [&](const Trial& control, Sought sought) {
      return forward_divergence(lab_.run(control).main(), run, sought);
    };
    auto change = recomputation_divergence(run, Sought::types);
    forward_differs_ = against(reference, Sought::values).has_value();
    // A key-value cache holds its own types, and checkpointing may turn it off.
    if (!change && against(reference, Sought::types)) {
      change = against(with(reference, Intervention::kv_cache_off), Sought::types);
    }
    if (change) {
      convict(describe(*change, run), [](const Delta&) { return true; });
      return;
    }
    const bool exact = !recomputation_divergence(run, Sought::values);
    forward_differs_ = forward_differs_ || !exact;
    passed(exact ? "recomputation is bit-equal" : "recomputation keeps every type");
  }

  /// Catches what happens only in the case's own type, and is larger than its rounding.
  void against_noise() {
    if (!coarse_) forward_differs_ = true;
    Noise noise;
    const auto exceeds = [&](const Delta& delta) {
      const double floor = roundoff_ * delta.difference.reference_norm;
      return delta.difference.error_norm > kMargin * std::max(noise.of(delta.key), floor);
    };
    bool measured = false;
    for (int index = 1; index <= kNoiseTrials && std::ranges::any_of(open_, exceeds); ++index) {
      const Run& again = lab_.run(noise_trial(index));
      noise.add(lab_.run(control_), again);
      measured = measured || !again.failure;
    }
    if (!measured) {
      doubt("the two sides differ, and each run that would measure the control's rounding fails",
            exceeds);
    }
    convict("the difference is larger than the control's own rounding", exceeds);
    passed("within the control's own rounding");
  }

  Lab& lab_;
  Trial trial_;
  Trial control_;
  Deltas open_;
  double roundoff_;
  /// In a coarse type, a change of precision is no larger than rounding, so it must be seen.
  bool coarse_;
  bool traced_ = false;
  bool forward_differs_ = false;
  Explanation result_;
};

}  // namespace

Explanation explain_differences(Lab& lab, const Trial& trial, const Deltas& differing) {
  if (differing.empty()) return {{}, "", "", "equal bits"};
  const uint64_t both = digest(lab.run(trial), digest(lab.run(control_of(trial))));
  if (!lab.explained.contains(both)) {
    Explanation found = Experiments(lab, trial, differing).run();
    lab.explained[both] = std::move(found);
  }
  return lab.explained[both];
}

}  // namespace gradparity
