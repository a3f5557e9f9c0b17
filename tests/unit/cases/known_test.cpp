#include "cases/known.h"

#include "cases/planning.h"
#include "scratch.h"

namespace gradparity {
namespace {

TEST(KnownFailures, EachHasItsModelAndRunsExactlyItsRecordedModes) {
  for (const KnownFailure& known : known_failures()) {
    EXPECT_TRUE(std::filesystem::exists(GRADPARITY_SOURCE "/cases/known/" + known.module + ".py"));
    const std::vector<Mode> modes = requests_for("case:" + known.name, {}, {}).at(0).modes;
    EXPECT_EQ(modes.size(), known.records.size()) << known.name;
    for (const Mode& mode : modes) EXPECT_NE(record_of(known, mode), nullptr) << known.name;
  }
}

TEST(KnownFailures, AGivenAxisTakesThePlaceOfTheRecordedOne) {
  EXPECT_THAT(
      modes_of(known_failure("bart-shared"), {{"checkpoint", "selective"}}),
      testing::ElementsAre(Mode{.checkpoint = Checkpoint::selective, .parallel = Parallel::zero2}));
  EXPECT_THAT(modes_of(known_failure("opt-autocast"), {{"precision", "fp32"}}),
              testing::ElementsAre(Mode{}));
}

TEST(KnownFailures, VersionsCompareAsNumbers) {
  const KnownFailure known{.versions = {{"torch", "2.9", "2.10"}}};
  EXPECT_TRUE(holds_on(known, {{"torch", "2.9.0+cpu"}}));
  EXPECT_TRUE(holds_on(known, {{"torch", "2.10.1"}}));
  EXPECT_FALSE(holds_on(known, {{"torch", "2.1.0"}}));
  EXPECT_FALSE(holds_on(known, {{"torch", "2.13.0"}}));
  EXPECT_FALSE(holds_on(known, {}));
}

}  // namespace
}  // namespace gradparity
