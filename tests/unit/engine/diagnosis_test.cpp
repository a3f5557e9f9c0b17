#include <gmock/gmock.h>

#include "diagnosis/diagnose.h"
#include "fake_runner.h"

namespace gradparity {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr Mode kNonReentrant{Checkpoint::non_reentrant};

CaseResult diagnosed(FakeRunner& script, const Mode& mode = {}) {
  return Checker(script, Diagnoser{}).check(mode);
}

Finding only_finding(const CaseResult& result) {
  EXPECT_EQ(result.findings.size(), 1);
  return result.findings.at(0);
}

bool is_reentrant(const Trial& trial) {
  return !trial.bypasses_all() && traits(trial.mode.checkpoint).reentrant;
}

/// Makes it a Python subject with an enable method.
void describe_code(const Trial& trial, Observation& seen) {
  if (trial.describes) seen.code = {"build()", "enable(True)", "enable(False)"};
}

/// Reentrant regions get no input that requires a gradient, and `loses` says when gradients go.
FakeRunner with_frozen_inputs(const std::function<bool(const Trial&)>& loses) {
  FakeRunner script;
  script.values = [=](const Trial& trial, int, Tensors& made) {
    if (loses(trial)) made.gradients[kFirst].clear();
  };
  script.record = [](const Trial& trial, Observation& seen) {
    describe_code(trial, seen);
    for (StepRecord& step : seen.steps) {
      for (Region& region : step.regions) {
        region.any_input_requires_grad = trial.has(Intervention::inputs_require_grad);
        region.inputs = {{.id = 1, .type = "float32"}};
        region.site = {"model.py", 12};
      }
    }
  };
  return script;
}

/// The second block's gradient is wrong unless `state` is restored. An innocent attribute changes
/// too.
FakeRunner with_changed_state(const ExternalState& state, Moment moment) {
  FakeRunner script;
  script.values = [=](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing && !std::ranges::contains(trial.restored, state.name))
      multiply(made.gradients[kSecond], 2);
  };
  script.record = [=](const Trial& trial, Observation& seen) {
    if (!trial.checkpointing) return;
    for (StepRecord& step : seen.steps) {
      if (trial.tracing == Tracing::full) {
        step.changes = {{{"blocks.0.innocent", StateKind::attribute, 2}, 0, Moment::between},
                        {state, 1, moment, "1", "2"}};
      }
      for (const std::string& name : trial.watched) {
        step.writes.push_back({.state = name, .site = {"model.py", 30}, .span = 1, .regions = 2});
      }
    }
  };
  return script;
}

TEST(Diagnosis, ASignThatAnInterventionConfirmsGivesTheCauseTheLineAndAVerifiedRemedy) {
  FakeRunner script = with_frozen_inputs([](const Trial& trial) {
    return is_reentrant(trial) && !trial.has(Intervention::inputs_require_grad);
  });
  const Finding finding = only_finding(diagnosed(script));
  EXPECT_EQ(finding.cause, Cause::frozen_inputs);
  EXPECT_EQ(finding.line, 12);
  EXPECT_TRUE(finding.remedy.value().verified);
  EXPECT_EQ(finding.remedy.value().code, "enable(False)");
  EXPECT_THAT(script.trials, Contains(testing::Field(&Trial::remedy_code, "enable(False)")));
  EXPECT_THAT(finding.script, testing::StartsWith("scripts/frozen-inputs-"));
}

TEST(Diagnosis, ARemedyWhoseCodeDoesNotHelpIsNeitherVerifiedNorShown) {
  FakeRunner script = with_frozen_inputs([](const Trial& trial) {
    return !trial.bypasses_all() && !trial.has(Intervention::inputs_require_grad);
  });
  const Finding finding = only_finding(diagnosed(script));
  EXPECT_EQ(finding.cause, Cause::frozen_inputs);
  EXPECT_FALSE(finding.remedy.value().verified);
  EXPECT_EQ(finding.remedy.value().code, "");
}

TEST(Diagnosis, ThatTheOtherVariantPassesNamesNoCause) {
  FakeRunner script;
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (is_reentrant(trial)) multiply(made.gradients[kFirst], 2);
  };
  script.record = describe_code;
  const Finding finding = only_finding(diagnosed(script));
  EXPECT_EQ(finding.cause, Cause::unknown);
  EXPECT_EQ(finding.fact.value().kind, FactKind::backward_differs);
  EXPECT_TRUE(finding.remedy.value().verified);
}

TEST(Diagnosis, ASignAloneNamesNoCause) {
  FakeRunner script = with_frozen_inputs([](const Trial& trial) { return !trial.bypasses_all(); });
  const Finding finding = only_finding(diagnosed(script));
  EXPECT_EQ(finding.cause, Cause::unknown);
  EXPECT_FALSE(finding.remedy.has_value());
  EXPECT_THAT(finding.evidence,
              Contains(HasSubstr("still fails with inputs that require a gradient")));
}

TEST(Diagnosis, ARemedyIsNotVerifiedInAModeWhereTheCaseStillFails) {
  FakeRunner script = with_frozen_inputs([](const Trial& trial) {
    return is_reentrant(trial) && !trial.has(Intervention::inputs_require_grad);
  });
  script.values = [lose = script.values](const Trial& trial, int step, Tensors& made) {
    lose(trial, step, made);
    if (!trial.bypasses_all() && trial.mode.parallel == Parallel::ddp)
      multiply(made.gradients[kHead], 2);
  };
  const CaseResult result = diagnosed(script, {.parallel = Parallel::ddp});
  ASSERT_EQ(result.findings.size(), 2);
  EXPECT_EQ(result.findings[0].cause, Cause::frozen_inputs);
  EXPECT_FALSE(result.findings[0].remedy.value().verified);
  EXPECT_EQ(result.findings[1].cause, Cause::unknown);
}

TEST(Diagnosis, TheKindOfStateThatMustBeRestoredNamesTheCause) {
  const std::vector<std::tuple<StateKind, Moment, Cause>> rows{
      {StateKind::attribute, Moment::between, Cause::context_lost},
      {StateKind::buffer, Moment::recomputation, Cause::state_mutated},
      {StateKind::closure, Moment::between, Cause::late_binding},
      {StateKind::generator, Moment::between, Cause::rng_not_replayed},
      {StateKind::autocast, Moment::between, Cause::autocast_not_restored}};
  for (const auto& [kind, moment, cause] : rows) {
    FakeRunner script = with_changed_state({"blocks.1.culprit", kind, 4}, moment);
    script.values = [wrong = script.values](const Trial& trial, int step, Tensors& made) {
      if (!trial.bypasses_all()) wrong(trial, step, made);
    };
    const Finding finding = only_finding(diagnosed(script, kNonReentrant));
    EXPECT_EQ(name(finding.cause), name(cause));
    EXPECT_EQ(finding.module, "blocks.1");
    EXPECT_THAT(finding.evidence.at(0), HasSubstr("`blocks.1.culprit`"));
  }
}

TEST(Diagnosis, AFaultThatStaysWithPlainCallsIsAnotherPath) {
  FakeRunner script;
  script.values = [](const Trial& trial, int, Tensors& made) {
    if (trial.checkpointing && trial.remedy_code.empty()) made.loss *= 2;
  };
  script.record = describe_code;
  const Finding finding = only_finding(diagnosed(script));
  EXPECT_EQ(finding.cause, Cause::different_path);
  EXPECT_TRUE(finding.remedy.value().verified);
  EXPECT_THAT(finding.remedy.value().code, HasSubstr(R"(for name in ["blocks"])"));
}

TEST(Diagnosis, AFailureIsStudiedOnceInThePlainestModeThatHasIt) {
  FakeRunner script = with_frozen_inputs([](const Trial& trial) {
    return is_reentrant(trial) && !trial.has(Intervention::inputs_require_grad);
  });
  Checker checker(script, Diagnoser{});
  for (const Precision precision : every<Precision>()) {
    EXPECT_EQ(only_finding(checker.check({.precision = precision})).cause, Cause::frozen_inputs);
  }
  for (const Trial& trial : script.trials) {
    EXPECT_TRUE(trial.tracing != Tracing::full || trial.mode.precision == Precision::fp32);
  }
  EXPECT_EQ(std::ranges::count(script.trials, true, &Trial::describes), 1);
}

}  // namespace
}  // namespace gradparity
