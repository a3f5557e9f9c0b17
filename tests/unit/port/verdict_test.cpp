#include "port/verdict.h"

#include <cmath>
#include <random>

#include "samples.h"

namespace gradparity::port {
namespace {

/// A side with no torch. Its one gradient is 100 dot products, summed in its own order.
struct Sums {
  unsigned seed = 0;
  bool backwards = false;
  double factor_in_fp32 = 1;
  double factor_in_fp64 = 1;  ///< Zero if it does not run in float64.

  template <class Number>
  [[nodiscard]] Snapshot gradient(const Given& given, double factor) const {
    std::mt19937 random(seed);
    std::mt19937 jitter(given.weight_jitter_seed);
    std::normal_distribution<float> normal;
    std::vector<Number> results(100);
    for (Number& sum : results) {
      std::vector<Number> terms(32);
      for (Number& term : terms) {
        const double move = given.weight_jitter * std::uniform_real_distribution<>(-2, 2)(jitter);
        term = static_cast<Number>(normal(random) * (1 + move));
        term *= static_cast<Number>(normal(random) * given.loss_scale);
      }
      if (backwards) std::ranges::reverse(terms);
      for (const Number term : terms) sum += term;
      sum = sum * static_cast<Number>(factor) / static_cast<Number>(given.loss_scale);
    }
    return tensor(results, "w", Role::gradient);
  }

  Evaluation operator()(const Given& given) const {
    if (!given.float64) return {.steps = {{gradient<float>(given, factor_in_fp32)}}};
    if (factor_in_fp64 == 0) return {.failure = Failure{}};
    return {.steps = {{gradient<double>(given, factor_in_fp64)}}};
  }
};

CaseResult judged(const Side& port, const Side& reference) {
  const Evaluation survey{
      .modules = {{}}, .parameters = {{"w", 100, 24}}, .weights = {tensor<float>({1}, "w")}};
  CaseResult result;
  judge({port,
         reference,
         {},
         survey,
         survey,
         {.copied = {{"w", "w"}}, .compared = {"w"}},
         {},
         {},
         {{}},
         {{}}},
        result);
  if (!result.findings.empty()) result.status = Status::fail;
  return result;
}

TEST(PortVerdict, TellsAnotherOrderOfSumsFromAFaultOfAFewPartsInAMillion) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    const auto status = [&](double in_fp32, double in_fp64) {
      return judged(Sums{seed, true, in_fp32, in_fp64}, Sums{seed}).status;
    };
    EXPECT_EQ(status(1, 1), Status::pass);
    EXPECT_EQ(status(1, 1 + 3e-8), Status::pass);  // A constant that is written as a float.
    EXPECT_EQ(status(1 + 2e-6, 1 + 2e-6), Status::fail);
    EXPECT_EQ(status(1 + 2e-6, 1), Status::fail);  // Only in the code for float32.
    EXPECT_EQ(status(1, 0), Status::pass);
    EXPECT_EQ(status(1 + 2e-6, 0), Status::fail);
  }
}

TEST(PortVerdict, AReferenceThatDiffersFromItselfClearsNothing) {
  unsigned runs = 0;
  const Side unseeded = [&](const Given& given) { return Sums{++runs}(given); };
  EXPECT_EQ(judged(Sums{}, unseeded).status, Status::inconclusive);
}

TEST(PortVerdict, AMissingOrInfiniteGradientIsAFaultButMissingZerosAreNone) {
  const auto giving = [](const Snapshot& gradient) -> Side {
    return [=](const Given&) { return Evaluation{.steps = {{gradient}}}; };
  };
  const auto of = [&](float value) { return giving(tensor<float>({value}, "w", Role::gradient)); };
  const Side none = giving({Role::gradient, "w"});
  EXPECT_EQ(judged(none, of(1e-20F)).findings.at(0).kind, Kind::missing_grad);
  EXPECT_EQ(judged(of(INFINITY), of(1)).findings.at(0).kind, Kind::wrong_grad);
  EXPECT_THAT(judged(none, of(0)).reason, ::testing::HasSubstr("no gradient carries a signal"));
}

}  // namespace
}  // namespace gradparity::port
