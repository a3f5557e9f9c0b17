#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "kernels/hash.h"
#include "plain.h"

namespace gradparity::testing {
namespace {

/// Collects the fingerprints of tensors that all differ.
struct Prints {
  std::vector<uint64_t> seen;

  template <class T>
  void add(const std::vector<T>& values) {
    seen.push_back(fingerprint(tensor_of({kDLUInt, 8 * sizeof(T), 1}, values).view()));
  }

  int64_t collisions() {
    std::sort(seen.begin(), seen.end());
    return seen.end() - std::unique(seen.begin(), seen.end());
  }
};

template <class T>
class FingerprintOf : public ::testing::Test {};
using Widths = ::testing::Types<uint8_t, uint16_t, uint32_t, uint64_t>;
TYPED_TEST_SUITE(FingerprintOf, Widths);

TYPED_TEST(FingerprintOf, EverySwapAndRepeatDiffers) {
  std::vector<TypeParam> values(101);
  std::iota(values.begin(), values.end(), 0);
  Prints prints;
  prints.add(values);
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      std::vector<TypeParam> changed = values;
      changed[i] = values[j];
      prints.add(changed);
      changed[j] = values[i];
      prints.add(changed);
    }
  }
  EXPECT_EQ(prints.collisions(), 0);
}

TYPED_TEST(FingerprintOf, EveryPatternOfSignsDiffers) {
  Prints prints;
  for (int signs = 0; signs < 1 << 14; ++signs) {
    std::vector<TypeParam> values(14);
    for (int i = 0; i < 14; ++i)
      values[i] = TypeParam(signs >> i & 1) << (8 * sizeof(TypeParam) - 1);
    prints.add(values);
  }
  EXPECT_EQ(prints.collisions(), 0);
}

TEST(Fingerprint, EveryChangeOfOneOrTwoBitsDiffers) {
  std::vector<uint8_t> bytes(43);
  const auto flip = [&](int bit) { bytes[bit / 8] ^= 1 << bit % 8; };
  Prints prints;
  prints.add(bytes);
  for (int i = 0; i < 43 * 8; ++i) {
    flip(i);
    prints.add(bytes);
    for (int j = 0; j < i; ++j) {
      flip(j);
      prints.add(bytes);
      flip(j);
    }
    flip(i);
  }
  EXPECT_EQ(prints.collisions(), 0);
}

// Whole fingerprints of so many tensors would take too long, so this looks at each word's share.
TEST(Fingerprint, FlipsOfTheSameBitInTwoWordsDoNotCancel) {
  for (const int bit : {0, 31, 32, 63}) {
    Prints changes;
    for (int word = 0; word < 1 << 17; ++word) {
      const uint64_t key = kernels::key_of(word);
      const uint64_t change =
          kernels::mix(uint64_t{1} << bit, key) - kernels::mix(uint64_t{0}, key);
      changes.seen.push_back(std::min(change, -change));
    }
    EXPECT_EQ(changes.collisions(), 0) << bit;
  }
}

TEST(Fingerprint, ZerosOfEveryLengthDiffer) {
  Prints prints;
  for (int length = 0; length < 200; ++length) prints.add(std::vector<uint8_t>(length));
  EXPECT_EQ(prints.collisions(), 0);
}

TEST(Fingerprint, NoticesSwappedRowsOfAnyPowerOfTwo) {
  for (int row = 1; row <= 1 << 19; row *= 2) {
    std::vector<uint32_t> values(2 * row);
    std::fill_n(values.begin(), row, 0x80000000U);
    Prints prints;
    prints.add(values);
    std::rotate(values.begin(), values.begin() + row, values.end());
    prints.add(values);
    EXPECT_EQ(prints.collisions(), 0) << row;
  }
}

}  // namespace
}  // namespace gradparity::testing
