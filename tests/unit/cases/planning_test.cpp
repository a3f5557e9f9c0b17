#include "cases/planning.h"

#include <gmock/gmock.h>

namespace gradparity {
namespace {

using testing::ElementsAre;

std::vector<std::string> cases(Axes axes, const Configuration& subject) {
  axes.insert({{"precision", "fp32"}, {"parallel", "none"}});
  std::vector<std::string> words;
  for (const Mode& mode : modes_for(requests_for("hf:llama", axes, {}).at(0), subject)) {
    words.push_back(std::string(name(mode.checkpoint)) + " " + std::string(name(mode.tuning)));
  }
  return words;
}

constexpr Configuration kOn{.checkpointing_on = true, .needs_enabling = false};

TEST(DefaultCases, OfASubjectWithCheckpointingOnAreAsConfigured) {
  EXPECT_THAT(cases({}, kOn), ElementsAre("as-configured full", "as-configured lora"));
}

TEST(DefaultCases, OfASubjectWithAdaptersHaveNoLora) {
  EXPECT_THAT(cases({}, {.has_adapters = true}),
              ElementsAre("reentrant full", "non-reentrant full"));
}

TEST(DefaultCases, KeepTheFlavoursWhereASwitchIsStillToBeCalled) {
  EXPECT_THAT(cases({{"tuning", "full"}}, {.checkpointing_on = true}),
              ElementsAre("as-configured full", "reentrant full", "non-reentrant full"));
}

TEST(DefaultCases, NeverReplaceAValueThatTheUserNamed) {
  EXPECT_THAT(
      cases({{"checkpoint", "reentrant,non-reentrant"}, {"tuning", "lora"}}, {true, false, true}),
      ElementsAre("reentrant lora", "non-reentrant lora"));
}

}  // namespace
}  // namespace gradparity
