#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fake_runner.h"

namespace gradparity {
namespace {

using testing::HasSubstr;

constexpr Mode kWhole{.checkpoint = Checkpoint::non_reentrant, .compile = Compile::whole};

/// Compiled trials leave a graph in the place of their regions and calls.
void hide_in_graph(const Trial& trial, Observation& seen) {
  if (trial.mode.compile == Compile::off || !trial.may_compile()) return;
  seen.calls_compiled_code = seen.is_compiled = true;
  for (StepRecord& step : seen.steps) {
    step.regions.clear();
    step.spans.clear();
    step.calls = {{0}};
    step.graphs = {{.regions = trial.bypasses_all() ? 0 : 2}};
  }
}

/// `change(trial, last step)` plants a fault in the record of each compiled trial.
CaseResult checked_with(const auto& change, const Mode& mode = kWhole) {
  FakeRunner script;
  script.record = [&](const Trial& trial, Observation& seen) {
    hide_in_graph(trial, seen);
    for (StepRecord& step : seen.steps) {
      if (seen.is_compiled) change(trial, step);
    }
  };
  return script.check(mode);
}

TEST(CompiledGraphs, RoundingPassesAndAFaultOfOneInTenThousandDoesNot) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    FakeRunner script;
    script.seed = seed;
    script.reorders = true;
    script.record = hide_in_graph;
    EXPECT_EQ(script.check(kWhole).status, Status::pass) << seed;
    script.values = [](const Trial& trial, int, Tensors& made) {
      if (trial.checkpointing && trial.mode.compile != Compile::off)
        multiply(made.gradients[kFirst], 1 + 1e-4);
    };
    EXPECT_EQ(kinds(script.check(kWhole)), std::vector{Kind::wrong_grad}) << seed;
  }
}

TEST(CompiledGraphs, AGraphThatFreesNothingIsNoPass) {
  const CaseResult result =
      checked_with([](const Trial&, StepRecord& step) { step.passes[0].held = 1000; });
  EXPECT_EQ(result.status, Status::inconclusive);
  EXPECT_THAT(result.reason, HasSubstr("the compiled graphs hold"));
}

TEST(CompiledGraphs, AControlWhoseGraphRecomputesIsNoPass) {
  const CaseResult result =
      checked_with([](const Trial&, StepRecord& step) { step.graphs[0].has_budget = true; });
  EXPECT_EQ(result.status, Status::inconclusive);
  EXPECT_THAT(result.reason, HasSubstr("a compiled graph recomputes even in the control"));
}

TEST(CompiledGraphs, AGraphWithNoRegionIsIneffective) {
  EXPECT_EQ(kinds(checked_with([](const Trial&, StepRecord& step) { step.graphs[0].regions = 0; })),
            std::vector{Kind::ineffective});
}

TEST(CompiledGraphs, AModeThatDidNotRunIsUnsupported) {
  EXPECT_EQ(FakeRunner().check(kWhole).status, Status::unsupported);
  EXPECT_EQ(
      checked_with([](auto&, auto&) {}, with_checkpoint(kWhole, Checkpoint::selective)).status,
      Status::unsupported);
}

}  // namespace
}  // namespace gradparity
