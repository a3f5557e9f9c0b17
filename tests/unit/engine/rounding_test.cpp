#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "fake_runner.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

constexpr Mode kBf16{.precision = Precision::bf16};

FakeRunner reordering(unsigned seed = 0) {
  FakeRunner script;
  script.seed = seed;
  script.reorders = true;
  return script;
}

void refuse_float64(const Trial& trial, Observation& seen) {
  if (trial.float64) seen.failure = Failure{};
}

/// Why the one finding, a wrong gradient, is not rounding.
std::string proof(const CaseResult& result) {
  EXPECT_THAT(kinds(result), ElementsAre(Kind::wrong_grad));
  return result.findings.at(0).evidence.at(0);
}

TEST(Rounding, AnotherOrderOfSumsIsClearedByName) {
  for (const Precision precision : every<Precision>()) {
    const CaseResult result = reordering().check({.precision = precision});
    EXPECT_EQ(result.status, Status::pass);
    EXPECT_THAT(
        result.cleared,
        MatchesRegex(
            R"(vanishes in float64 \(relative error [0-9]e-1[5-7]\); recomputation is bit-equal; )"
            R"(within the control's own rounding \(at most [0-9.]+ times its size\))"));
  }
}

TEST(Rounding, APassGivesEachErrorAndNoiseAsANumber) {
  const std::vector<Measurement> made = reordering().check(kBf16).experiments;
  ASSERT_EQ(made.size(), 3);
  EXPECT_EQ(made[0].experiment, Experiment::float64);
  EXPECT_LT(made[0].error.value(), 1e-14);
  EXPECT_DOUBLE_EQ(made[0].noise.value(), thresholds::kVanished);
  EXPECT_EQ(made[1], Measurement{Experiment::equal_recomputation});
  EXPECT_EQ(made[2].experiment, Experiment::own_rounding);
  EXPECT_GT(made[2].error.value(), 1e-3);
  EXPECT_LE(made[2].error.value(), thresholds::kWidestMargin * made[2].noise.value());
}

TEST(Rounding, AFaultGivesItsErrorAsANumber) {
  FakeRunner script;
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing) multiply(made.gradients[kSecond], 1.25);
  };
  const CaseResult result = script.check();
  EXPECT_NEAR(result.findings.at(0).error.value(), 0.25, 1e-6);
  ASSERT_EQ(result.experiments.size(), 1);
  EXPECT_FALSE(result.experiments[0].passed);
  EXPECT_EQ(result.experiments[0].tensor, kSecond);
  EXPECT_NEAR(result.experiments[0].error.value(), 0.25, 1e-6);
}

TEST(Comparison, AnyBaselineServesAndOnlyAConfirmedEffectPasses) {
  FakeRunner script = reordering();
  TrialCache trials(script);
  // The two differ in their tuning, so neither is the other's control.
  Comparison comparison{{.mode = {.tuning = Tuning::lora}}, {.checkpointing = true}};
  comparison.check_effect = [](TrialCache&, const Comparison&) {
    return Effect{Effect::Outcome::confirmed};
  };
  EXPECT_EQ(judge(trials, comparison).status, Status::pass);
  for (const Trial& trial : script.trials)
    EXPECT_EQ(trial.checkpointing, trial.mode.tuning == Tuning::full);
  comparison.check_effect = [](TrialCache&, const Comparison&) { return Effect{}; };
  EXPECT_EQ(judge(trials, comparison).status, Status::inconclusive);
  comparison.check_effect = [](TrialCache&, const Comparison&) {
    return Effect{Effect::Outcome::absent};
  };
  EXPECT_THAT(kinds(judge(trials, comparison)), ElementsAre(Kind::ineffective));
}

TEST(Rounding, ADifferenceThatASecondRunLacksIsNeitherAFaultNorAPass) {
  FakeRunner script;
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing && !trial.float64 && trial.repeat == 0)
      multiply(made.gradients[kFirst], 1.2);
  };
  const CaseResult result = script.check();
  EXPECT_EQ(result.status, Status::inconclusive);
  EXPECT_THAT(result.reason, HasSubstr("race"));
}

TEST(Rounding, AFaultBelowItRemainsInFloat64) {
  FakeRunner script = reordering();
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing) multiply(made.gradients[kSecond], 1 + 1e-5);
  };
  const CaseResult result = script.check(kBf16);
  EXPECT_THAT(proof(result), HasSubstr("remains in float64"));
  EXPECT_THAT(result.findings.at(0).tensors, ElementsAre(kSecond));
}

TEST(Rounding, AChangedTypeIsAFaultThoughFloat64ErasesIt) {
  FakeRunner script = reordering();
  script.record = [](const Trial& trial, Observation& seen) {
    if (trial.float64) return;
    for (StepRecord& step : seen.steps) {
      for (Span& span : step.spans) span.result += span.is_recompute ? 1 : 0;
      for (Op& op : step.ops) {
        if (op.backward) op.outputs[0].type = "float32";
      }
    }
  };
  EXPECT_THAT(proof(script.check(kBf16)),
              HasSubstr("gives float32 in the recomputation and bfloat16 in the forward"));
}

TEST(Rounding, AFaultOfTheCasesOwnTypeIsAboveTheControlsNoise) {
  FakeRunner script = reordering();
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing && !trial.float64) multiply(made.gradients[kFirst], 1.3);
  };
  EXPECT_THAT(proof(script.check(kBf16)), HasSubstr("larger than the control's own rounding"));
}

TEST(Rounding, AFaultOfAFewPercentInBf16AloneIsFoundWhereTheNoiseIsSmaller) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    FakeRunner script = reordering(seed);
    script.values = [](const Trial& trial, int, Tensors& made) {
      if (trial.checkpointing && !trial.float64) multiply(made.gradients[kFirst], 1.07);
    };
    EXPECT_THAT(proof(script.check(kBf16)), HasSubstr("larger than the control's own rounding"))
        << seed;
  }
}

TEST(Rounding, ABufferFromAnEqualForwardMayNotDifferAtAll) {
  FakeRunner script = reordering();
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing && !trial.float64) made.buffers["blocks.0.mean"][0] *= 1 + 1e-6;
  };
  EXPECT_THAT(kinds(script.check(kBf16)), ElementsAre(Kind::state_drift));
}

TEST(Rounding, NoiseThatCannotBeMeasuredConvictsNothing) {
  FakeRunner script = reordering();
  script.record = [](const Trial& trial, Observation& seen) {
    if (trial.jitter > 0) seen.failure = {FailureKind::out_of_resources};
  };
  EXPECT_EQ(script.check().status, Status::inconclusive);
}

TEST(Rounding, Fp32StandsInWhereFloat64CannotRun) {
  FakeRunner script = reordering();
  script.record = refuse_float64;
  const CaseResult healthy = script.check(kBf16);
  EXPECT_EQ(healthy.status, Status::pass);
  EXPECT_THAT(healthy.cleared, Not(HasSubstr("float64")));
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing) multiply(made.gradients[kFirst], 1.001);
  };
  EXPECT_THAT(proof(script.check(kBf16)), HasSubstr("remains in fp32"));
}

// A tensor of one element is the hard case: two samples of its noise are often far apart.
TEST(Rounding, AControlThatDiffersFromItselfIsAlwaysInconclusive) {
  std::mt19937 unseeded(0);
  std::normal_distribution<double> noise(0, 0.01);
  for (unsigned seed = 0; seed < 400; ++seed) {
    FakeRunner script = reordering(seed);
    if (seed % 2 == 1) script.record = refuse_float64;
    script.values = [&](const Trial&, int, Tensors& made) {
      made.loss += noise(unseeded);
      made.gradients[kScalar][0] += noise(unseeded);
    };
    const CaseResult result = script.check();
    EXPECT_EQ(name(result.status), "inconclusive") << seed;
    EXPECT_THAT(result.reason, HasSubstr("differs from itself")) << seed;
  }
}

TEST(Rounding, AGradientThatComesAndGoesByChanceIsInconclusive) {
  FakeRunner script;
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing == (trial.repeat == 0)) made.gradients[kFirst].clear();
  };
  EXPECT_EQ(script.check().status, Status::inconclusive);
}

TEST(Rounding, AnyFaultFromOneInAMillionIsFoundAtAnyScaleAndRoundingNeverIs) {
  std::mt19937 random(0);
  const auto power = [&](double least, double most) {
    return std::pow(10, std::uniform_real_distribution(least, most)(random));
  };
  const std::array names{kFirst, kSecond, kScalar, kHead};
  for (unsigned seed = 0; seed < 600; ++seed) {
    FakeRunner script = reordering(seed);
    script.scale = seed < 24 ? (seed % 2 == 0 ? 1e-20 : 1e10) : power(-20, 10);
    const Mode mode{.precision = every<Precision>()[seed % 3]};
    const double fault = seed < 24 ? 1e-6 : power(-6, 0);
    const std::string& faulty = names[random() % names.size()];
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << label(mode) << ", scale "
                                    << script.scale << ", " << fault << " in " << faulty);
    EXPECT_EQ(name(script.check(mode).status), "pass");

    script.values = [&](const Trial& trial, int, Tensors& made) {
      if (trial.checkpointing) multiply(made.gradients[faulty], 1 + fault);
    };
    const CaseResult result = script.check(mode);
    EXPECT_EQ(name(result.status), "fail");
    for (const Finding& finding : result.findings)
      EXPECT_THAT(finding.tensors, ElementsAre(faulty));
  }
}

}  // namespace
}  // namespace gradparity
