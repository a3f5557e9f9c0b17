#include "judging/structure.h"

#include <gmock/gmock.h>

#include <random>

#include "fake_runner.h"
#include "judging/trace.h"

namespace gradparity {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// A plain run that calls each module but the lists in turn. Those of a known kind have a weight.
Observation survey(const std::vector<ModuleInfo>& modules) {
  Observation seen{.modules = modules, .steps = {{}}};
  for (int index = 0; index < std::ssize(modules); ++index) {
    const ModuleKind kind = modules[index].kind;
    if (kind != ModuleKind::list) seen.steps[0].calls.push_back({index});
    if (kind == ModuleKind::linear || kind == ModuleKind::convolution) {
      seen.parameters.push_back({modules[index].path + ".weight"});
    }
  }
  return seen;
}

TEST(Layout, PicksTheBlocksTheCalledLinearLayersAndTheLowerHalf) {
  const Layout layout = plan_layout(FakeRunner().run({}).main());
  EXPECT_THAT(layout.blocks, ElementsAre("blocks.0", "blocks.1"));
  EXPECT_EQ(layout.wrapped, layout.blocks);
  EXPECT_THAT(layout.adapted, ElementsAre("blocks.0.fc", "blocks.1.fc"));
  // A weight whose module is never called counts as the root's, which is entered first.
  EXPECT_THAT(layout.frozen, ElementsAre(kFirst, kKeyBias, kSpare));
}

TEST(Layout, LooksThroughAListOfLists) {
  const Layout layout = plan_layout(survey({{"", "Net"},
                                            {"stages", "List", ModuleKind::list},
                                            {"stages.0", "List", ModuleKind::list},
                                            {"stages.0.0", "Linear", ModuleKind::linear},
                                            {"stages.1", "List", ModuleKind::list},
                                            {"stages.1.0", "Linear", ModuleKind::linear}}));
  EXPECT_THAT(layout.blocks, ElementsAre("stages.0.0", "stages.1.0"));
}

TEST(Layout, TakesTheLikeMembersOfASequenceAndAdaptsItsConvolutions) {
  const Layout layout = plan_layout(survey({{"", "Sequential", ModuleKind::sequence},
                                            {"0", "Conv", ModuleKind::convolution},
                                            {"1", "Block"},
                                            {"1.c", "Conv", ModuleKind::convolution},
                                            {"2", "Block"},
                                            {"2.c", "Conv", ModuleKind::convolution},
                                            {"3", "Linear", ModuleKind::linear}}));
  EXPECT_THAT(layout.blocks, ElementsAre("1", "2"));
  EXPECT_THAT(layout.adapted, ElementsAre("3", "0", "1.c", "2.c"));
  EXPECT_THAT(layout.frozen, ElementsAre("0.weight", "1.c.weight"));
}

TEST(Layout, WrapsAModelWithNoPartsWhole) {
  EXPECT_THAT(plan_layout(survey({{"", "Net"}})).wrapped, ElementsAre(""));
}

TEST(Layout, APathIsWithinWholeNamesOnly) {
  EXPECT_TRUE(within("blocks.1.fc", "blocks.1"));
  EXPECT_FALSE(within("blocks.10.fc", "blocks.1"));
}

/// Few names and modules, as in a real model, and each from its own line.
std::vector<Op> random_ops(std::mt19937& random) {
  std::vector<Op> ops(1 + random() % 40);
  for (int index = 0; index < std::ssize(ops); ++index) {
    ops[index] = {.name = std::array{"add", "mul", "linear"}[random() % 3],
                  .site = {"model.py", index + 1},
                  .outputs = {{.fingerprint = random(), .type = "float32"}},
                  .module = static_cast<int>(random() % 2)};
  }
  return ops;
}

TEST(Alignment, KeepsEveryOperatorInOrderAndPairsThoseOnBothSides) {
  std::mt19937 random(0);
  for (int round = 0; round < 500; ++round) {
    const std::vector<Op> ops = random_ops(random);
    Ops first;
    Ops second;
    int shared = 0;
    for (const Op& op : ops) {
      const auto side = random() % 10;
      if (side != 0) first.push_back(&op);
      if (side != 1) second.push_back(&op);
      shared += side > 1 ? 1 : 0;
    }
    Ops first_again;
    Ops second_again;
    for (const auto& [ours, theirs] : align(first, second)) {
      if (ours != nullptr) first_again.push_back(ours);
      if (theirs != nullptr) second_again.push_back(theirs);
      if (ours == nullptr || theirs == nullptr) continue;
      EXPECT_TRUE(ours->name == theirs->name && ours->module == theirs->module) << round;
      shared -= ours == theirs ? 1 : 0;
    }
    EXPECT_TRUE(first_again == first && second_again == second) << round;
    EXPECT_EQ(shared, 0) << round;
  }
}

TEST(Alignment, FindsTheFirstChangedValueAndTakesAnEarlyStopForNone) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    StepRecord step{.regions = {{.span = 0, .recomputed = true}}, .ops = random_ops(random)};
    const int forward = static_cast<int>(step.ops.size());
    const int recomputed = 1 + static_cast<int>(random() % forward);
    for (int index = 0; index < forward; ++index) {
      step.ops[index].span = 0;
      if (index < recomputed) step.ops.emplace_back(Op{step.ops[index]}).span = 1;
    }
    step.spans = {{0, false, false, -1, 0, forward},
                  {0, true, true, -1, forward, forward + recomputed}};
    Observation run{.steps = {step}};
    EXPECT_FALSE(recomputation_divergence(run, Sought::values)) << round;

    const int changed = static_cast<int>(random() % recomputed);
    for (int index = changed; index < recomputed; ++index) {
      ++run.steps[0].ops[forward + index].outputs[0].fingerprint;
    }
    const auto found = recomputation_divergence(run, Sought::values);
    ASSERT_TRUE(found) << round;
    EXPECT_EQ(found->op().site.line, changed + 1) << round;
    EXPECT_FALSE(recomputation_divergence(run, Sought::types)) << round;
  }
}

}  // namespace
}  // namespace gradparity
