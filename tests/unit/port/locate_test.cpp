#include "port/locate.h"

#include <cfloat>
#include <random>

#include "samples.h"

namespace gradparity::port {
namespace {

constexpr double kTolerance = 1e-7;

Moments of(double value) { return {8, {std::fabs(value), value, std::fabs(value), value}}; }

/// Each value is made from the one before, and is named by its place.
std::vector<TracedValue> chain(const std::vector<double>& values,
                               const std::vector<double>& gradients = {}) {
  std::vector<TracedValue> trace;
  for (int place = 0; place < std::ssize(values); ++place) {
    trace.push_back({.name = std::to_string(place),
                     .inputs = std::vector(place > 0 ? 1 : 0, place - 1),
                     .weights = {"w"},
                     .reads_batch = true,
                     .requires_grad = true,
                     .moments = of(values[place])});
    if (!gradients.empty()) trace.back().gradient = of(gradients[place]);
  }
  return trace;
}

std::string found(auto search, const std::vector<TracedValue>& port,
                  const std::vector<TracedValue>& reference) {
  const auto last = [](const auto& trace) {
    return std::vector{static_cast<int>(trace.size()) - 1};
  };
  const auto mismatch = search({port, last(port)}, {reference, last(reference)}, kTolerance);
  return mismatch ? mismatch->port->name : "none";
}

TEST(Locate, PassesOverOtherStepsToTheSameResult) {
  EXPECT_EQ(found(first_wrong_value, chain({1, 7, 8, 2, 3}), chain({1, 9, 2, 3})), "none");
  EXPECT_EQ(found(first_wrong_value, chain({1, 7, 2, 4, 5}), chain({1, 9, 2, 3, 6})), "3");
}

TEST(Locate, FindsASlightFaultThatLaterValuesNoLongerShow) {
  EXPECT_EQ(found(first_wrong_value, chain({1, 2.00001, 3}), chain({1, 2, 3})), "1");
}

TEST(Locate, NamesTheOperatorThatPassesOnAWrongGradient) {
  EXPECT_EQ(found(first_wrong_gradient, chain({1, 2, 3, 4}, {9, 8, 2, 1}),
                  chain({1, 2, 3, 4}, {4, 3, 2, 1})),
            "2");
  EXPECT_EQ(found(first_wrong_gradient, chain({1, 2}, {2, 1}), chain({1, 2}, {2, 1})), "none");
}

TEST(Moments, LeaveOutWhatAMaskHasFilled) {
  EXPECT_EQ(moments_of(tensor<double>({1, 2, -DBL_MAX}).view()).values,
            moments_of(tensor<float>({1, 2, -INFINITY}).view()).values);
}

TEST(Moments, AreTheSameInAnyOrderAndChangeWithAnyOneValue) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<double> values(1 + random() % 300);
    std::ranges::generate(values, [&] { return std::normal_distribution<>()(random); });
    const auto moments = [&] { return moments_of(tensor(values).view()).values; };
    const auto same_as_before = ::testing::Pointwise(::testing::DoubleNear(1e-12), moments());
    std::ranges::shuffle(values, random);
    EXPECT_THAT(moments(), same_as_before);
    values[random() % values.size()] += 1e-4;
    EXPECT_THAT(moments(), ::testing::Not(same_as_before));
  }
}

}  // namespace
}  // namespace gradparity::port
