#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "judging/checker.h"

namespace gradparity {

/// One step's tensors before they take the trial's type. A gradient with no elements is None.
struct Tensors {
  double loss = 0;
  std::map<std::string, std::vector<double>> gradients;
  std::map<std::string, std::vector<double>> buffers;
};

inline const std::string kFirst = "blocks.0.fc.weight";
inline const std::string kSecond = "blocks.1.fc.weight";
inline const std::string kScalar = "blocks.1.fc.gain";   ///< It has one element.
inline const std::string kKeyBias = "blocks.0.fc.bias";  ///< Its terms cancel.
inline const std::string kHead = "head.weight";
inline const std::string kSpare = "spare.weight";  ///< It gets no gradient.

/// A healthy model of two checkpointed blocks and a head, with no torch. Each gradient is a sum
/// that is rounded term by term in the trial's type, so its rounding is real.
struct FakeRunner : Runner {
  unsigned seed = 0;
  double scale = 1;       ///< Of the gradients.
  bool reorders = false;  ///< With checkpointing, the terms are summed backwards.
  /// These plant faults: first in the values, and then in the record.
  std::function<void(const Trial&, int step, Tensors&)> values = [](auto&, int, auto&) {};
  std::function<void(const Trial&, Observation&)> record = [](auto&, auto&) {};
  std::vector<Trial> trials;  ///< Those that were run.

  Run run(const Trial& trial) override;

  /// With no diagnosis.
  CaseResult check(const Mode& mode = {});
};

void multiply(std::vector<double>& values, double factor);

std::vector<Kind> kinds(const CaseResult& result);

}  // namespace gradparity
