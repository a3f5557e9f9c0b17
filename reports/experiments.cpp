#include "reports/experiments.h"

#include <fmt/core.h>

#include "reports/text.h"

namespace gradparity {

std::string describe(const Measurement& measurement) {
  const bool passed = measurement.passed;
  const double error = measurement.error.value_or(0);
  switch (measurement.experiment) {
    case Experiment::equal_bits:
      return "equal bits";
    case Experiment::float64:
      if (!passed) return "the difference remains in float64";
      return fmt::format("vanishes in float64 (relative error {:.1g})", error);
    case Experiment::float64_noise:
      return fmt::format(
          "shrinks in float64 to the noise of operators that stay in float32 (relative error "
          "{:.1g})",
          error);
    case Experiment::fp32:
      return "the difference remains in fp32";
    case Experiment::equal_recomputation:
      return passed ? "recomputation is bit-equal" : measurement.detail;
    case Experiment::equal_dtypes:
      return passed ? "recomputation keeps every dtype" : measurement.detail;
    case Experiment::cast_cache:
      return "the two forwards are the same only with the autocast cache off";
    case Experiment::equal_forward:
      return "it is made from a forward that is the same on both sides";
    case Experiment::own_rounding:
      if (!passed) return "the difference is larger than the control's own rounding";
      return fmt::format("within the control's own rounding (at most {:.2g} times its size)",
                         error / measurement.noise.value_or(1));
  }
  return "";
}

std::string describe(const std::vector<Measurement>& measurements) {
  std::vector<std::string> in_fp32;
  std::vector<std::string> parts;
  for (const Measurement& measurement : measurements) {
    (measurement.in_fp32 ? in_fp32 : parts).push_back(describe(measurement));
  }
  if (!in_fp32.empty()) parts.insert(parts.begin(), "in fp32: [" + join(in_fp32, "; ") + "]");
  return join(parts, "; ");
}

}  // namespace gradparity
