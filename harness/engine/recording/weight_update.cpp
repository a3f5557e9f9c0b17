#include "recording/weight_update.h"

#include <span>
#include <stdexcept>

#include "kernels/compare.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

/// A trial shares its parent's pages until it writes to them. So apart from its zeros, only a few
/// evenly spaced pieces of a large weight change, which avoids a second copy of the model.
constexpr size_t kPieces = 16;
constexpr size_t kPieceElements = 1 << 14;

/// Between 0 and 1, from the SplitMix64 finaliser.
double uniform(uint64_t seed, uint64_t index) {
  uint64_t bits = (seed * 0xd1342543de82ef95 + index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (static_cast<double>(bits >> 40) + 0.5) * 0x1p-24;
}

template <class Number>
void move_values(std::span<Number> values, bool is_matrix, uint64_t seed) {
  const size_t spacing = std::max(values.size() / kPieces, kPieceElements);
  for (size_t start = 0; start < values.size(); start += spacing) {
    for (size_t index = start; index < std::min(start + spacing, values.size()); ++index) {
      Number& value = values[index];
      if (value != 0 && index - start >= kPieceElements) continue;
      const double positive = uniform(seed, index);
      const double either_sign = 2 * positive - 1;
      // A gate may feed a ReLU or a square root, so zeros outside matrices become positive.
      const double from_zero = thresholds::kWeightMove * (is_matrix ? either_sign : positive);
      value = static_cast<Number>(value == 0 ? from_zero
                                             : value * (1 + thresholds::kWeightMove * either_sign));
    }
  }
}

}  // namespace

void move_weight(const DLTensor& weight, uint64_t seed) {
  if (weight.dtype.code != kDLFloat || weight.dtype.bits < 32) {
    throw std::invalid_argument("move_weight takes float32 or float64");
  }
  void* data = static_cast<char*>(weight.data) + weight.byte_offset;
  const size_t count = packed_size(weight) / (weight.dtype.bits / 8);
  if (weight.dtype.bits == 32) {
    move_values(std::span(static_cast<float*>(data), count), weight.ndim > 1, seed);
  } else {
    move_values(std::span(static_cast<double*>(data), count), weight.ndim > 1, seed);
  }
}

}  // namespace gradparity
