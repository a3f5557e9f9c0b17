#include "judging/finer_dtype.h"

#include <algorithm>
#include <functional>

#include "judging/noise.h"
#include "judging/rounding.h"
#include "recording/system_memory.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

using namespace thresholds;

bool fits_in_float64(const Run& baseline) {
  int64_t elements = 0;
  for (const ParameterInfo& parameter : baseline.main().parameters) elements += parameter.elements;
  return kFloat64BytesPerWeight * elements * std::ssize(baseline.ranks) < available_memory();
}

/// The noise between repeats of `baseline`. One repeat may be close by chance, so more are run
/// until every open difference, as `error` gives it, is far above the noise seen.
Noise noise_between_repeats(TrialCache& trials, Trial baseline, const OpenDifferences& differences,
                            const auto& error) {
  const Run& first = trials.run(baseline);
  Noise noise;
  const auto undecided = [&](const Delta& delta) {
    const double own = noise.largest_anywhere(delta.key);
    return error(delta) > kWidestMargin * own && error(delta) < kFarBeyondOneRepeat * own;
  };
  do {
    ++baseline.repeat;
    noise.add(first, trials.run(baseline));
  } while (baseline.repeat < kNoiseRuns && differences.any(undecided));
  return noise;
}

/// What is left of each difference in float64.
struct Remainders {
  std::map<Key, Delta> wide;
  double gradient_scale = 1;  ///< The float64 run's loss scale over the comparison's.
  double roundoff = 0;

  [[nodiscard]] double scale(const Delta& delta) const {
    return is_gradient(delta) ? gradient_scale : 1;
  }

  double operator()(const Delta& delta) const {
    const auto found = wide.find(delta.key);
    if (found == wide.end()) return 0;
    const Relation relation = found->second.relation;
    if (relation == Relation::equal || relation == Relation::unused) return 0;
    return relation == Relation::differs ? found->second.difference.error_norm : HUGE_VAL;
  }

  /// Where terms cancel, as in a key bias, the rounding error is the only measure of their size.
  [[nodiscard]] Sizes sizes(const Delta& delta) const {
    const Difference& narrow = delta.difference;
    const double terms =
        scale(delta) * std::max(narrow.reference_norm, narrow.error_norm / roundoff);
    return {(*this)(delta), kVanished * terms, terms};
  }

  [[nodiscard]] bool persists(const Delta& delta) const {
    return sizes(delta).error > sizes(delta).noise;
  }
};

/// One program may keep a constant in float32 that the other computes in float64, such as a rotary
/// frequency. That can do as much as rounding every weight to float32 does.
Noise noise_of_constants(TrialCache& trials, const Trial& baseline, const Remainders& remainder,
                         const OpenDifferences& differences) {
  Noise noise;
  const auto exceeds = [&](double factor) {
    return differences.any([&](const Delta& delta) {
      return remainder.persists(delta) && remainder(delta) > factor * noise.limit(delta.key);
    });
  };
  for (int index = 1; index <= kNoiseRuns && exceeds(1); ++index) {
    const Trial sample = with_moved_weights(baseline, index, kFloat32Roundoff);
    noise.add(trials.run(baseline), trials.run(sample));
    trials.forget(sample);
    if (noise.runs() > 1 && exceeds(kFarBeyondOneRepeat)) break;
  }
  return noise;
}

/// A remainder is a fault unless unseeded randomness or something that stays in float32 explains
/// it.
void classify_remainders(TrialCache& trials, const Comparison& wide, const Remainders& remainder,
                         OpenDifferences& differences) {
  const Trial& baseline = wide.baseline;
  const Noise random = noise_between_repeats(trials, baseline, differences, remainder);
  differences.mark_inconclusive(kUnseededRandomness, [&](const Delta& delta) {
    return remainder.persists(delta) &&
           remainder(delta) <= kWidestMargin * random.largest_anywhere(delta.key);
  });
  Noise narrow_operators;
  Noise constants;
  if (wide.same_code) {
    narrow_operators.add(trials.run(baseline), trials.run(with_scaled_loss(baseline, 1)));
  } else {
    constants = noise_of_constants(trials, baseline, remainder, differences);
  }
  const double beyond_rounding = differences.beyond_rounding();
  const auto is_fault = [&](const Delta& delta) {
    const double most =
        kFloat32Remainder * remainder.scale(delta) * delta.difference.reference_norm;
    const double noise = is_gradient(delta) ? narrow_operators.largest_anywhere(delta.key) : 0;
    return remainder.persists(delta) &&
           remainder(delta) >
               std::max(kWidestMargin * std::min(noise, most), constants.limit(delta.key));
  };
  const auto sizes = [&](const Delta& delta) {
    return Sizes{remainder(delta), remainder.sizes(delta).noise,
                 remainder.scale(delta) * delta.difference.reference_norm};
  };
  differences.mark_faults(differences.measure(Experiment::float64, is_fault, sizes), is_fault);
  differences.mark_inconclusive(kTooNoisy, [&](const Delta& delta) {
    return !wide.same_code && remainder(delta) > beyond_rounding;
  });
}

}  // namespace

double roundoff(const Trial& trial, const Observation& seen) {
  int bits = seen.parameters.empty() ? 24 : 53;
  const auto narrow_to = [&](int other) { bits = other > 0 ? std::min(bits, other) : bits; };
  for (const ParameterInfo& parameter : seen.parameters) narrow_to(parameter.bits);
  narrow_to(traits(trial.mode.precision).autocast_bits);
  narrow_to(traits(trial.mode.precision).weight_bits);
  narrow_to(seen.output_bits);
  return std::ldexp(1.0, -bits);
}

Comparison in_fp32(const Comparison& comparison) {
  return comparison.on_both_sides([](Trial& trial) { trial = in_fp32(trial); });
}

bool rerun_in_float64(TrialCache& trials, const Comparison& comparison, const Comparison& narrow,
                      OpenDifferences& differences) {
  std::vector<std::string>& notes = differences.explanation.notes;
  if (!fits_in_float64(trials.run(comparison.baseline))) {
    notes.emplace_back("no run in float64 was made, since the memory for it is not free");
    return false;
  }
  if (differences.roundoff < kFloat32Roundoff) return false;
  const Comparison wide = narrow.on_both_sides([](Trial& trial) { trial.float64 = true; });
  if (!wide.runs(trials)) {
    notes.emplace_back(
        "the subject does not run in float64, so a fault smaller than its rounding cannot show");
    return false;
  }
  const Remainders remainder{by_key(wide.compare(trials)),
                             wide.candidate.loss_scale / comparison.candidate.loss_scale,
                             differences.roundoff};
  const auto persists = std::bind_front(&Remainders::persists, &remainder);
  if (differences.any(persists)) classify_remainders(trials, wide, remainder, differences);
  differences.mark_passed(differences.measure(
      differences.any(persists) ? Experiment::float64_noise : Experiment::float64, every_difference,
      std::bind_front(&Remainders::sizes, &remainder)));
  return true;
}

bool rerun_in_fp32(TrialCache& trials, const Comparison& comparison, OpenDifferences& differences) {
  const auto error = [](const Delta& delta) { return delta.difference.error_norm; };
  const Noise random = noise_between_repeats(trials, comparison.baseline, differences, error);
  const double beyond_rounding = differences.beyond_rounding();
  differences.mark_inconclusive(
      "the control differs from itself by more than rounding", [&](const Delta& delta) {
        const double own = random.largest_anywhere(delta.key);
        return own > beyond_rounding && error(delta) <= kWidestMargin * own;
      });

  const Comparison plain = in_fp32(comparison);
  if (roundoff(plain.candidate, trials.run(comparison.baseline).main()) >= differences.roundoff ||
      !plain.runs(trials))
    return false;
  const Explanation finer = explain_differences(trials, plain, plain.compare(trials));
  for (Measurement measurement : finer.measurements) {
    measurement.in_fp32 = true;
    if (measurement.passed) {
      differences.mark_passed(measurement);
    } else {
      measurement.experiment = Experiment::fp32;
      differences.mark_faults(measurement,
                              [&](const Delta& delta) { return finer.faults.contains(delta.key); });
    }
  }
  if (finer.undecided) differences.mark_inconclusive(*finer.undecided, every_difference);
  return true;
}

}  // namespace gradparity
