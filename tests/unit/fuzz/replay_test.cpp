#include <gtest/gtest.h>

#include <random>

#include "targets.h"

namespace gradparity::fuzz {
namespace {

TEST(FuzzTargets, AcceptTheirSeeds) {
  for (const Target& target : all_targets()) {
    EXPECT_FALSE(target.seeds.empty()) << target.name;
    for (const std::string& seed : target.seeds) {
      EXPECT_TRUE(target.run(seed)) << target.name << ": " << seed;
    }
  }
}

TEST(FuzzTargets, RefuseDamagedSeedsInTheDocumentedWay) {
  std::mt19937 random(0);
  for (const Target& target : all_targets()) {
    int refused = 0;
    for (int round = 0; round < 100; ++round) {
      std::string input = target.seeds[round % target.seeds.size()];
      input[random() % input.size()] = static_cast<char>(random());
      if (random() % 4 == 0) input.resize(random() % input.size());
      EXPECT_NO_THROW(refused += target.run(input) ? 0 : 1) << target.name << ": " << input;
    }
    EXPECT_GT(refused, 0) << target.name;
  }
}

}  // namespace
}  // namespace gradparity::fuzz
