#include <gmock/gmock.h>

#include <array>
#include <random>

#include "fake_runner.h"
#include "judging/determinism.h"
#include "recording/allocations.h"
#include "recording/recorder.h"

// What the engine does differently on a GPU.

namespace gradparity {
namespace {

using testing::Contains;
using testing::HasSubstr;

const Failure kRefusal{FailureKind::raised,
                       "RuntimeError: put_ does not have a deterministic implementation, but you "
                       "set 'torch.use_deterministic_algorithms(True)'."};

TEST(Determinism, StaysStrictUnlessAnOperatorIsRefused) {
  FakeRunner script;
  script.record = [](const Trial& trial, Observation& seen) {
    if (trial.checkpointing) seen.failure = {FailureKind::raised, "RuntimeError: another fault"};
  };
  DeterministicRunner runner(script);
  EXPECT_EQ(Checker(runner, [](auto&&...) {}).check({}).status, Status::fail);
  EXPECT_TRUE(std::ranges::none_of(script.trials, &Trial::warn_only));
}

TEST(Determinism, AfterOneRefusalEveryTrialOnlyWarnsAndTheModelHasANote) {
  FakeRunner script;
  script.record = [](const Trial& trial, Observation& seen) {
    if (!trial.warn_only) seen.failure = kRefusal;
  };
  DeterministicRunner runner(script);
  Checker checker(runner, [](auto&&...) {});
  EXPECT_EQ(checker.check({}).status, Status::pass);
  EXPECT_EQ(std::ranges::count(script.trials, false, &Trial::warn_only), 1);
  EXPECT_THAT(checker.model().notes, Contains(HasSubstr("no deterministic form")));
}

TEST(GpuMemory, ARegionKeepsTheBlocksThatAreAliveWhenTheForwardEnds) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Progress progress;
    Recorder recorder(progress, Tracing::off);
    recorder.begin_step();
    recorder.begin_pass();
    std::array<std::array<char, 8>, 4> addresses{};
    std::array<int64_t, 4> kept{};
    std::vector<void*> garbage;
    for (size_t region = 0; region < addresses.size(); ++region) {
      recorder.open_span(recorder.add_region({}), false);
      for (char& address : addresses[region]) {
        const int64_t bytes = 512 * (1 + static_cast<int64_t>(random() % 9));
        allocations::record_gpu_block(&address, bytes);
        if (random() % 2 == 0) {
          kept[region] += bytes;
        } else {
          garbage.push_back(&address);
        }
      }
      recorder.close_span(false, false, {});
    }
    // As a cycle is, these are freed only after their regions have ended.
    for (void* address : garbage) allocations::record_gpu_block(address, -512);
    recorder.end_forward(Device::cuda);
    recorder.end_pass();
    recorder.end_step();
    const StepRecord step = recorder.finish({}).steps.at(0);
    for (size_t region = 0; region < kept.size(); ++region)
      EXPECT_EQ(step.regions[region].kept_bytes, kept[region]) << "seed " << seed;
    EXPECT_EQ(step.passes.at(0).held, kept[0] + kept[1] + kept[2] + kept[3]);
  }
}

TEST(GpuMemory, AnAllocatorThatReportsNothingLeavesItUncounted) {
  Progress progress;
  Recorder recorder(progress, Tracing::off);
  recorder.begin_step();
  recorder.begin_pass();
  recorder.end_forward(Device::cuda);
  recorder.end_pass();
  recorder.end_step();
  EXPECT_EQ(recorder.finish({}).steps.at(0).passes.at(0).held, -1);
}

TEST(Bmtrain, BothSidesRunWithNoKeyValueCache) {
  FakeRunner script;
  script.check({.checkpoint = Checkpoint::bmtrain});
  for (const Trial& trial : script.trials)
    EXPECT_EQ(trial.has(Intervention::kv_cache_off), !trial.survey);
}

}  // namespace
}  // namespace gradparity
