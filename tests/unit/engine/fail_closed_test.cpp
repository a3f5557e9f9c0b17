#include <gmock/gmock.h>

#include "fake_runner.h"
#include "judging/self_test.h"

// What gradparity could not measure is never a pass, and its own failure is never the subject's.

namespace gradparity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Mode kBf16Mode{.precision = Precision::bf16};

FakeRunner recording(const std::function<void(const Trial&, Observation&)>& change) {
  FakeRunner script;
  script.record = change;
  return script;
}

FakeRunner in_each_step(const std::function<void(const Trial&, StepRecord&)>& change) {
  return recording([change](const Trial& trial, Observation& seen) {
    for (StepRecord& step : seen.steps) change(trial, step);
  });
}

TEST(FailClosed, OurOwnFailureOrAKillIsAnErrorOnEitherSide) {
  for (const FailureKind kind : {FailureKind::internal, FailureKind::killed}) {
    for (const bool side : {false, true}) {
      FakeRunner script = recording([&](const Trial& trial, Observation& seen) {
        if (trial.checkpointing == side && !trial.survey) seen.failure = {kind};
      });
      EXPECT_EQ(script.check(kBf16Mode).status, Status::error);
    }
  }
}

TEST(FailClosed, AControlThatDiesOrHangsIsAnErrorAndNotUnsupported) {
  for (const FailureKind kind : {FailureKind::died, FailureKind::hung}) {
    FakeRunner script = recording([&](const Trial& trial, Observation& seen) {
      if (!trial.checkpointing && !trial.survey) seen.failure = {kind};
    });
    EXPECT_EQ(script.check(kBf16Mode).status, Status::error);
  }
}

TEST(FailClosed, ATrialThatIsKilledOnceRunsAgain) {
  std::set<Trial> killed;
  FakeRunner script = recording([&](const Trial& trial, Observation& seen) {
    if (killed.insert(trial).second) seen.failure = {FailureKind::killed};
  });
  EXPECT_EQ(script.check().status, Status::pass);
}

TEST(FailClosed, MemoryThatWasNotCountedIsNoPass) {
  const CaseResult result =
      in_each_step([](auto&, StepRecord& step) { step.passes.back().held = -1; }).check();
  EXPECT_EQ(result.status, Status::inconclusive);
  EXPECT_THAT(result.reason, HasSubstr("memory could not be counted"));
}

TEST(FailClosed, RecomputedMemoryThatPilesUpOrStaysIsIneffective) {
  for (const auto figure : {&PassMemory::stale, &PassMemory::left}) {
    const auto check = [&](int64_t bytes) {
      return in_each_step([&](const Trial& trial, StepRecord& step) {
               step.passes.back().recomputations = 2;
               if (trial.checkpointing) step.passes.back().*figure = bytes;
             })
          .check();
    };
    EXPECT_THAT(kinds(check(600'000)), ElementsAre(Kind::ineffective));
    EXPECT_EQ(check(100'000).status, Status::pass);
  }
}

TEST(FailClosed, ARegionThatGetsOnlyZerosIsGivenMoreStepsAndIsThenNoPass) {
  for (const int first_signal : {5, 100}) {
    FakeRunner script = recording([&](const Trial& trial, Observation& seen) {
      for (int step = 0; step < trial.steps && trial.checkpointing; ++step) {
        seen.steps[step].regions[1].output_gradient =
            step < first_signal ? OutputGradient::zero : OutputGradient::nonzero;
      }
    });
    const CaseResult result = script.check();
    EXPECT_EQ(result.status, first_signal == 5 ? Status::pass : Status::inconclusive);
    if (first_signal != 5) EXPECT_THAT(result.reason, HasSubstr("blocks.1"));
  }
}

TEST(FailClosed, AControlThatStillRecomputesIsNoPass) {
  FakeRunner script =
      in_each_step([](auto&, StepRecord& step) { step.calls.push_back({2, -1, true}); });
  const CaseResult result = script.check({Checkpoint::as_configured});
  EXPECT_EQ(result.status, Status::inconclusive);
  EXPECT_THAT(result.reason, HasSubstr("no baseline without checkpointing"));
}

TEST(FailClosed, TheSelfTestNamesAHookThatDidNotFire) {
  FakeRunner script;
  const Observation control = script.run({}).main();
  const Observation run = script.run({.checkpointing = true}).main();
  EXPECT_THAT(unseen_in_self_test(control, run).value_or(""),
              HasSubstr("a non-reentrant region was not seen"));
}

}  // namespace
}  // namespace gradparity
