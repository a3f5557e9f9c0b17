#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/names.h"

namespace gradparity {

/// The ways in which a difference is told from rounding. docs/verdict.md explains each.
enum class Experiment {
  equal_bits,
  float64,
  float64_noise,  ///< What remains in float64, against the noise of operators that stay in float32.
  fp32,
  equal_recomputation,
  equal_dtypes,
  cast_cache,     ///< Autocast's cache must change no value of the forward.
  equal_forward,  ///< State that no rounding of the backward reaches must be equal.
  own_rounding
};

template <>
struct Names<Experiment> {
  static constexpr std::string_view what = "experiment";
  static constexpr std::array values{
      "equal-bits",   "float64",    "float64-noise", "fp32",        "equal-recomputation",
      "equal-dtypes", "cast-cache", "equal-forward", "own-rounding"};
};

/// What one experiment showed. Its figures are those of the tensor that was furthest from passing,
/// each as a share of that tensor's norm in the baseline.
struct Measurement {
  Experiment experiment = Experiment::equal_bits;
  bool passed = true;
  bool in_fp32 = false;  ///< It ran in fp32, because the subject cannot run in float64.
  std::string tensor;    ///< Empty, with no figures, if the experiment compares no sizes.
  std::optional<double> error;
  std::optional<double> noise;  ///< The baseline's own error, or the largest that rounding allows.
  std::string detail;           ///< For a trace, where it diverges.

  bool operator==(const Measurement&) const = default;
  void serialize(auto& archive) {
    archive(experiment, passed, in_fp32, tensor, error, noise, detail);
  }
};

/// "vanishes in float64 (relative error 2e-16)", or "the difference remains in float64".
std::string describe(const Measurement& measurement);

/// The same for all the measurements of a pass, as CaseResult::cleared has them.
std::string describe(const std::vector<Measurement>& measurements);

}  // namespace gradparity
