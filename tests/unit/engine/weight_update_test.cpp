#include "recording/weight_update.h"

#include <gmock/gmock.h>

#include <random>

#include "recording/thresholds.h"

namespace gradparity {
namespace {

template <class Number>
std::vector<Number> moved(std::vector<Number> values, uint64_t seed) {
  int64_t size = std::ssize(values);
  move_weight({values.data(), {kDLCPU, 0}, 1, {kDLFloat, 8 * sizeof(Number), 1}, &size}, seed);
  return values;
}

TEST(WeightUpdate, OpensEveryZeroKeepsEverySignAndIsTheSameInBothTypes) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    std::vector<float> before(1 + random() % 300);
    for (float& value : before) value = random() % 3 == 0 ? 0 : normal(random);
    const std::vector<float> after = moved(before, seed);
    const std::vector<double> wide = moved(std::vector<double>(before.begin(), before.end()), seed);
    EXPECT_NE(after, moved(before, seed + 1));
    for (size_t i = 0; i < before.size(); ++i) {
      EXPECT_EQ(after[i], static_cast<float>(wide[i]));
      EXPECT_EQ(after[i] > 0, before[i] >= 0);
      EXPECT_LE(std::abs(wide[i] - before[i]),
                thresholds::kWeightMove * (before[i] == 0 ? 1 : std::abs(before[i])));
    }
  }
}

TEST(WeightUpdate, WritesToLittleOfALargeWeightButToAllItsZeros) {
  std::vector<float> before(4'000'000, 1);
  before[123'456] = 0;
  const std::vector<float> after = moved(before, 1);
  EXPECT_GT(after[123'456], 0);
  EXPECT_THAT(std::ranges::count(after, 1.0F),
              testing::AllOf(testing::Gt(3'600'000), testing::Lt(3'900'000)));
}

}  // namespace
}  // namespace gradparity
