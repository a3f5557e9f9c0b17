#include <gmock/gmock.h>

#include <cmath>

#include "diagnosis/diagnose.h"
#include "fake_runner.h"

namespace gradparity {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// The checkpointed side has this fault in its values.
FakeRunner with_values(const std::function<void(Tensors&)>& fault) {
  FakeRunner script;
  script.values = [fault](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing) fault(made);
  };
  return script;
}

FakeRunner with_steps(const std::function<void(StepRecord&)>& fault) {
  FakeRunner script;
  script.record = [fault](const Trial& trial, Observation& seen) {
    if (trial.checkpointing) std::ranges::for_each(seen.steps, fault);
  };
  return script;
}

FakeRunner failing(FailureKind kind, const std::function<bool(const Trial&)>& when) {
  FakeRunner script;
  script.record = [=](const Trial& trial, Observation& seen) {
    if (when(trial)) seen.failure = {.kind = kind, .message = "boom", .step = 0};
  };
  return script;
}

TEST(Verdict, EqualBitsPassWithNoExperiment) {
  FakeRunner script;
  const CaseResult result = script.check();
  EXPECT_EQ(result.status, Status::pass);
  EXPECT_EQ(result.cleared, "equal bits");
  EXPECT_EQ(result.grads, (GradCounts{.compared = 5, .unused = 1}));
  EXPECT_EQ(result.regions, 2);
  EXPECT_EQ(result.memory, (Memory{1'000'000, 200'000}));
  EXPECT_EQ(script.trials.size(), 3);  // The survey, the control and the case.
}

TEST(Verdict, OneControlServesBothFlavours) {
  FakeRunner script;
  Checker checker(script, {});
  EXPECT_EQ(checker.check({Checkpoint::reentrant}).status, Status::pass);
  EXPECT_EQ(checker.check({Checkpoint::non_reentrant}).status, Status::pass);
  EXPECT_EQ(script.trials.size(), 4);
}

TEST(Verdict, ASubjectThatNeverRunsIsAnError) {
  const CaseResult result = failing(FailureKind::raised, [](auto&) { return true; }).check();
  EXPECT_EQ(result.status, Status::error);
  EXPECT_THAT(result.reason, HasSubstr("even without checkpointing it raises"));
}

TEST(Verdict, AModeWhoseControlFailsIsUnsupported) {
  FakeRunner script = failing(FailureKind::raised,
                              [](auto& trial) { return trial.mode.parallel == Parallel::ddp; });
  EXPECT_EQ(script.check({.parallel = Parallel::ddp}).status, Status::unsupported);
  EXPECT_EQ(script.check().status, Status::pass);
}

TEST(Verdict, OnlyTheSubjectsOwnFailureIsACrash) {
  for (const FailureKind kind : {FailureKind::raised, FailureKind::died, FailureKind::hung}) {
    const CaseResult result = failing(kind, &Trial::checkpointing).check();
    EXPECT_EQ(result.status, Status::fail);
    EXPECT_THAT(kinds(result), ElementsAre(Kind::crash));
  }
  EXPECT_EQ(failing(FailureKind::unsupported, &Trial::checkpointing).check().status,
            Status::unsupported);
  EXPECT_EQ(failing(FailureKind::out_of_resources, &Trial::checkpointing).check().status,
            Status::error);
}

TEST(Verdict, GradientsThatShowNothingAreInconclusive) {
  FakeRunner silent;
  silent.scale = 0;
  FakeRunner silent_inside;
  silent_inside.values = [](auto&, int, Tensors& made) {
    for (auto& [name, gradient] : made.gradients) multiply(gradient, name == kHead ? 1 : 0);
  };
  FakeRunner not_finite;
  not_finite.values = [](auto&, int, Tensors& made) { made.gradients[kFirst][0] = NAN; };
  for (FakeRunner* script : {&silent, &silent_inside, &not_finite}) {
    const CaseResult result = script->check();
    EXPECT_EQ(result.status, Status::inconclusive);
    EXPECT_NE(result.reason, "");
  }
}

TEST(Verdict, CountsEachGradientOnce) {
  const CaseResult result = with_values([](Tensors& made) {
                              made.gradients[kFirst].clear();
                              made.gradients[kKeyBias].clear();
                              multiply(made.gradients[kSecond], 2);
                            }).check();
  EXPECT_EQ(result.status, Status::fail);
  EXPECT_EQ(result.grads, (GradCounts{.compared = 3, .missing = 2, .wrong = 1, .unused = 1}));
  ASSERT_THAT(kinds(result), ElementsAre(Kind::missing_grad, Kind::wrong_grad));
  EXPECT_THAT(result.findings[0].tensors, ElementsAre(kKeyBias, kFirst));
  EXPECT_THAT(result.findings[1].tensors, ElementsAre(kSecond));
}

TEST(Verdict, AGradientThatIsNewNotFiniteOrReshapedIsWrong) {
  for (FakeRunner script :
       {with_values([](Tensors& made) { made.gradients[kSpare] = {1}; }),
        with_values([](Tensors& made) { made.gradients[kFirst][3] = NAN; }),
        with_values([](Tensors& made) { made.gradients[kFirst].pop_back(); })}) {
    const CaseResult result = script.check();
    EXPECT_THAT(kinds(result), ElementsAre(Kind::wrong_grad));
    EXPECT_EQ(result.grads.wrong, 1);
  }
}

TEST(Verdict, AFaultOfOneStepAloneIsFound) {
  for (const int faulty : {0, 1}) {
    FakeRunner script;
    script.values = [&](const Trial& trial, int step, Tensors& made) {
      if (trial.checkpointing && step == faulty) multiply(made.gradients[kFirst], 1.001);
    };
    EXPECT_THAT(kinds(script.check()), ElementsAre(Kind::wrong_grad)) << faulty;
  }
}

TEST(Verdict, TheLossAndTheBuffersAreJudged) {
  EXPECT_THAT(kinds(with_values([](Tensors& made) { made.loss *= 1.0001; }).check()),
              ElementsAre(Kind::wrong_loss));
  EXPECT_THAT(
      kinds(with_values([](Tensors& made) { made.buffers["blocks.0.mean"][0] += 1e-4; }).check()),
      ElementsAre(Kind::state_drift));
}

TEST(Verdict, ABufferThatIsNotFiniteMustBeSoInTheSameWay) {
  const auto check = [](const std::vector<double>& control, const std::vector<double>& other) {
    FakeRunner script;
    script.values = [&](const Trial& trial, int, Tensors& made) {
      made.buffers["blocks.0.least"] = trial.checkpointing ? other : control;
    };
    return script.check();
  };
  EXPECT_THAT(kinds(check({INFINITY}, {0.5})), ElementsAre(Kind::state_drift));
  EXPECT_THAT(kinds(check({INFINITY}, {-INFINITY})), ElementsAre(Kind::state_drift));
  EXPECT_THAT(kinds(check({-INFINITY}, {NAN})), ElementsAre(Kind::state_drift));
  EXPECT_THAT(kinds(check({0, -INFINITY}, {-INFINITY, 0})), ElementsAre(Kind::state_drift));
  EXPECT_EQ(check({NAN, INFINITY, 0.0}, {-NAN, INFINITY, -0.0}).status, Status::pass);
}

TEST(Verdict, CheckpointingThatSavesNothingIsIneffective) {
  const FakeRunner no_region = with_steps([](StepRecord& step) {
    step.regions.clear();
    step.spans.clear();
    step.calls = {{0}};
  });
  const FakeRunner not_recomputed = with_steps([](StepRecord& step) {
    for (Region& region : step.regions) region.recomputed = false;
  });
  const FakeRunner holding = with_steps([](StepRecord& step) {
    for (Region& region : step.regions)
      step.passes.back().held += region.kept_bytes = region.made_bytes;
  });
  for (FakeRunner script : {no_region, not_recomputed, holding}) {
    EXPECT_THAT(kinds(script.check()), ElementsAre(Kind::ineffective));
  }
}

TEST(Verdict, AnotherFlavourIsAFindingUnlessNoneCanBeAskedFor) {
  FakeRunner script =
      with_steps([](StepRecord& step) { step.regions[1].kind = RegionKind::reentrant; });
  EXPECT_THAT(kinds(script.check({Checkpoint::non_reentrant})), ElementsAre(Kind::mode_ignored));
  EXPECT_EQ(script.check({Checkpoint::reentrant}).status, Status::pass);
  script.record = [before = script.record](const Trial& trial, Observation& seen) {
    before(trial, seen);
    seen.flavour_fixed = true;
  };
  EXPECT_EQ(script.check({Checkpoint::non_reentrant}).status, Status::pass);
  script.record = [before = script.record](const Trial& trial, Observation& seen) {
    before(trial, seen);
    for (StepRecord& step : seen.steps) {
      for (Region& region : step.regions) region.kind = RegionKind::reentrant;
    }
  };
  EXPECT_EQ(script.check({Checkpoint::non_reentrant}).status, Status::unsupported);
}

TEST(Verdict, ADiagnosisThatThrowsLeavesItAndAddsANote) {
  FakeRunner script = with_values([](Tensors& made) { multiply(made.gradients[kFirst], 2); });
  const CaseResult undiagnosed = script.check();
  script.record = [](const Trial& trial, Observation&) {
    if (trial.tracing == Tracing::full) throw std::runtime_error("no trace today");
  };
  const CaseResult result = Checker(script, Diagnoser{}).check({});
  EXPECT_EQ(result.status, Status::fail);
  EXPECT_EQ(result.findings, undiagnosed.findings);
  EXPECT_EQ(result.grads, undiagnosed.grads);
  EXPECT_THAT(undiagnosed.notes, IsEmpty());
  EXPECT_THAT(result.notes, Contains(HasSubstr("the verdict stands: no trace today")));
}

}  // namespace
}  // namespace gradparity
