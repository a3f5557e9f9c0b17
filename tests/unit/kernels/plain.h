#pragma once

// Test tensors, and a plain reference that shares no code with the kernels.

#include <cstdint>
#include <random>
#include <vector>

#include "kernels/compare.h"

namespace gradparity::testing {

constexpr DLDataType kFp64{kDLFloat, 64, 1};
constexpr DLDataType kFp32{kDLFloat, 32, 1};
constexpr DLDataType kFp16{kDLFloat, 16, 1};
constexpr DLDataType kBf16{kDLBfloat, 16, 1};
constexpr DLDataType kBool{6, 8, 1};

using Random = std::mt19937_64;
using Shape = std::vector<int64_t>;
using Bytes = std::vector<unsigned char>;

struct Tensor {
  DLDataType type;
  Shape shape;
  Shape strides;  ///< Empty if packed.
  Bytes storage;
  uint64_t byte_offset = 0;

  DLTensor view() const;
  int64_t count() const;
  int size() const { return type.bits * type.lanes / 8; }
  /// Where in `storage` the element at a row-major place starts.
  int64_t address(int64_t place) const;
  Bytes packed() const;
};

template <class T>
Tensor tensor_of(DLDataType type, const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(values.data());
  return {type, {std::ssize(values)}, {}, Bytes(bytes, bytes + values.size() * sizeof(T))};
}

/// Random bits, in a view that may be permuted, sliced, reversed, broadcast and offset.
Tensor random_view(Random& random, DLDataType type, const Shape& shape);
Shape random_shape(Random& random);

struct Pair {
  Tensor reference;
  Tensor other;
};

/// Two views, whose values range from ordinary and nearly equal to extreme and not finite.
Pair random_pair(Random& random, DLDataType type, const Shape& shape);

/// Many pairs of every type that `compare` reads, from empty to several blocks long.
std::vector<Pair> random_pairs(uint64_t seed, int count);

/// Views of the pairs, as `compare` takes them.
struct PairList {
  std::vector<DLTensor> views;  ///< Each reference, then its other.
  std::vector<TensorPair> pairs;

  explicit PairList(const std::vector<Pair>& tensors);
  PairList(const PairList&) = delete;
};

Difference compare_one(const Tensor& reference, const Tensor& other, int threads = 1);

/// Checks every field against the plain reference.
void expect_plain_answer(const Pair& pair, const Difference& found);

}  // namespace gradparity::testing
