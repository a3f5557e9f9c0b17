#include "plain.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace gradparity::testing {
namespace {

// Its range holds the square of any double, and its precision any 64-bit integer.
using Real = long double;

int fraction_bits(DLDataType type) {
  if (type.code == kDLBfloat) return 7;
  return type.bits == 16 ? 10 : type.bits == 32 ? 23 : 52;
}

bool is_floating(DLDataType type) { return type.code == kDLFloat || type.code == kDLBfloat; }

Real decode(DLDataType type, const unsigned char* bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, type.bits / 8);
  const bool sign = bits >> (type.bits - 1) != 0;
  if (!is_floating(type)) {
    return Real(bits) - (type.code == kDLInt && sign ? std::ldexp(1.0L, type.bits) : 0);
  }
  const int width = fraction_bits(type);
  const int top = (1 << (type.bits - 1 - width)) - 1;
  const int exponent = static_cast<int>(bits >> width) & top;
  const uint64_t fraction = bits & ((1ULL << width) - 1);
  if (exponent == top) return fraction == 0 ? INFINITY : NAN;
  const Real size = std::ldexp(Real(fraction + (exponent > 0 ? 1ULL << width : 0)),
                               std::max(exponent, 1) - top / 2 - width);
  return sign ? -size : size;
}

/// The other side's bits differ from the reference's in at most `noise`.
void fill(Random& random, Pair& pair, uint64_t noise) {
  const DLDataType type = pair.reference.type;
  const int width = fraction_bits(type);
  const int64_t top = is_floating(type) ? (1 << (type.bits - 1 - width)) - 1 : 0;
  const int64_t centre = random() % 2 == 0 ? top / 2 : static_cast<int64_t>(random() % (top + 1));
  const int64_t zeros = random() % 4 == 0 ? pair.reference.count() * 2 / 3 : 0;
  const uint64_t odd_one_in = random() % 3 == 0 ? 1 + random() % 3000 : UINT64_MAX;
  for (int64_t place = 0; place < pair.reference.count(); ++place) {
    uint64_t bits = random();
    if (is_floating(type)) {
      const uint64_t exponent = std::max<int64_t>(centre - 1 - static_cast<int>(random() % 4), 0);
      bits = (bits & ~(top << width)) | exponent << width;
    }
    if (place < zeros) bits = 0;
    for (Tensor* side : {&pair.reference, &pair.other}) {
      uint64_t own = side == &pair.other ? bits ^ (random() & noise) : bits;
      if (random() % odd_one_in == 0) own = random() | (random() % 2 * top) << width;
      std::memcpy(&side->storage[side->address(place)], &own, side->size());
    }
  }
}

double rounded_gap(DLDataType type, Real a, Real b) {
  if (!is_floating(type)) return double(std::abs(a - b));
  const double gap = std::abs(double(a) - double(b));
  return type.bits == 64 || std::isinf(float(gap)) ? gap : float(gap);
}

void expect_norm(double found, Real sum_of_squares, DLDataType type) {
  const auto norm = static_cast<double>(std::sqrt(sum_of_squares));
  if (norm == 0 || std::isinf(norm)) {
    EXPECT_EQ(found, norm);
    return;
  }
  const double tolerance = is_floating(type) && type.bits < 64 ? 2e-5 : 1e-12;
  EXPECT_NEAR(found, norm, norm * tolerance + std::numeric_limits<double>::denorm_min());
}

}  // namespace

DLTensor Tensor::view() const {
  return {.data = const_cast<unsigned char*>(storage.data()),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(shape.size()),
          .dtype = type,
          .shape = const_cast<int64_t*>(shape.data()),
          .strides = strides.empty() ? nullptr : const_cast<int64_t*>(strides.data()),
          .byte_offset = byte_offset};
}

int64_t Tensor::count() const {
  int64_t product = 1;
  for (const int64_t extent : shape) product *= extent;
  return product;
}

int64_t Tensor::address(int64_t place) const {
  int64_t index = strides.empty() ? place : 0;
  for (size_t axis = strides.size(); axis-- > 0; place /= shape[axis]) {
    index += place % shape[axis] * strides[axis];
  }
  return static_cast<int64_t>(byte_offset) + index * size();
}

Bytes Tensor::packed() const {
  const int64_t elements = count();
  Bytes bytes(elements * size());
  for (int64_t place = 0; place < elements; ++place) {
    std::memcpy(&bytes[place * size()], &storage[address(place)], size());
  }
  return bytes;
}

Shape random_shape(Random& random) {
  Shape shape(random() % 5);
  for (int64_t& extent : shape) extent = random() % 30 == 0 ? 0 : 1 + random() % 5;
  if (!shape.empty() && random() % 2 == 0) shape[random() % shape.size()] = random() % 900;
  if (shape.size() == 1 && random() % 2 == 0) shape[0] = random() % 20000;
  return shape;
}

Tensor random_view(Random& random, DLDataType type, const Shape& shape) {
  Tensor tensor{type, shape};
  int64_t span = tensor.count();
  int64_t start = random() % 3;
  if (random() % 3 != 0) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
    tensor.strides.resize(shape.size());
    span = 1;
    for (const size_t axis : order) {
      const uint64_t kind = random() % 12;
      if (kind == 0) continue;
      if (kind == 1) span *= 2;
      tensor.strides[axis] = kind == 2 ? -span : span;
      if (kind == 2 && shape[axis] > 0) start += span * (shape[axis] - 1);
      span *= std::max<int64_t>(shape[axis], 1);
    }
  }
  tensor.byte_offset = start * tensor.size();
  tensor.storage.resize((span + 2) * tensor.size());
  for (unsigned char& byte : tensor.storage) byte = random();
  return tensor;
}

Pair random_pair(Random& random, DLDataType type, const Shape& shape) {
  Pair pair{random_view(random, type, shape), random_view(random, type, shape)};
  const uint64_t noises[] = {0, 1, 0x7F, 1ULL << (type.bits - 1)};
  fill(random, pair, noises[random() % 4]);
  return pair;
}

std::vector<Pair> random_pairs(uint64_t seed, int count) {
  std::vector<DLDataType> types{kBool};
  for (const uint8_t bits : {8, 16, 32, 64}) {
    types.insert(types.end(), {{kDLInt, bits, 1}, {kDLUInt, bits, 1}, kFp64, kFp32, kBf16, kFp16});
  }
  Random random(seed);
  std::vector<Pair> pairs;
  pairs.reserve(count);
  for (int i = 0; i < count; ++i) {
    pairs.push_back(random_pair(random, types[i % types.size()], random_shape(random)));
  }
  return pairs;
}

PairList::PairList(const std::vector<Pair>& tensors) {
  for (const Pair& pair : tensors)
    views.insert(views.end(), {pair.reference.view(), pair.other.view()});
  for (size_t i = 0; i < views.size(); i += 2) pairs.push_back({&views[i], &views[i + 1]});
}

Difference compare_one(const Tensor& reference, const Tensor& other, int threads) {
  const DLTensor views[] = {reference.view(), other.view()};
  const TensorPair pair{&views[0], &views[1]};
  return compare({&pair, 1}, threads).at(0);
}

void expect_plain_answer(const Pair& pair, const Difference& found) {
  const DLDataType type = pair.reference.type;
  const Bytes reference = pair.reference.packed();
  const Bytes other = pair.other.packed();
  Difference plain;
  Real error_squares = 0;
  Real reference_squares = 0;
  for (int64_t place = 0, count = pair.other.count(); place < count; ++place) {
    const Real a = decode(type, &reference[place * type.bits / 8]);
    const Real b = decode(type, &other[place * type.bits / 8]);
    plain.non_finite_reference += std::isfinite(a) ? 0 : 1;
    plain.non_finite_other += std::isfinite(b) ? 0 : 1;
    if (!std::isfinite(a) || !std::isfinite(b)) continue;
    error_squares += (a - b) * (a - b);
    reference_squares += a * a;
    const double gap = rounded_gap(type, a, b);
    if (gap > plain.largest) {
      plain.largest = gap;
      plain.largest_at = place;
    }
  }
  EXPECT_EQ(found.equal_bits, reference == other);
  EXPECT_EQ(found.fingerprint, fingerprint(Tensor{type, pair.other.shape, {}, other}.view()));
  expect_norm(found.error_norm, error_squares, type);
  expect_norm(found.reference_norm, reference_squares, type);
  EXPECT_EQ(found.largest, plain.largest);
  EXPECT_EQ(found.largest_at, plain.largest_at);
  EXPECT_EQ(found.non_finite_reference, plain.non_finite_reference);
  EXPECT_EQ(found.non_finite_other, plain.non_finite_other);
}

}  // namespace gradparity::testing
