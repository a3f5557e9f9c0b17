#include "recording/evaluation.h"

#include <algorithm>
#include <cmath>

#include "kernels/compare.h"

namespace gradparity::port {
namespace {

template <class Number>
Moments moments_as(const DLTensor& tensor) {
  std::vector<Number> packed(packed_size(tensor) / sizeof(Number));
  pack(tensor, packed.data());
  double sum = 0;
  double magnitudes = 0;
  double squares = 0;
  double cubes = 0;
  for (const double value : packed) {
    // A mask is filled with an infinity, or with the lowest value of some dtype.
    if (!(std::fabs(value) < 1e30)) continue;
    sum += value;
    magnitudes += std::fabs(value);
    squares += value * value;
    cubes += value * value * value;
  }
  if (squares == 0) return {std::ssize(packed)};
  const auto count = static_cast<double>(packed.size());
  return {std::ssize(packed),
          {std::sqrt(squares / count), sum / count, magnitudes / count, cubes / squares}};
}

}  // namespace

Moments moments_of(const DLTensor& tensor) {
  return tensor.dtype.bits == 64 ? moments_as<double>(tensor) : moments_as<float>(tensor);
}

void each_snapshot(Given& given, void (*visit)(Snapshot&)) {
  std::ranges::for_each(given.weights, visit);
  for (GivenStep& step : given.steps) {
    for (Input& input : step.inputs) visit(input.values);
    std::ranges::for_each(step.output_gradients, visit);
  }
}

void each_snapshot(Evaluation& seen, void (*visit)(Snapshot&)) {
  std::ranges::for_each(seen.weights, visit);
  for (std::vector<Input>& batch : seen.batches) {
    for (Input& input : batch) visit(input.values);
  }
  for (std::vector<Snapshot>& step : seen.steps) std::ranges::for_each(step, visit);
}

}  // namespace gradparity::port
