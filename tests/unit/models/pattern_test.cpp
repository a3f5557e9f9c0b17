#include "models/pattern.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "models/layers.h"
#include "models/shrink.h"

namespace gradparity::models {
namespace {

TEST(Pattern, MustMatchTheWholeTextOfAnyLength) {
  EXPECT_TRUE(matches("n_layer|n_layers", "n_layers"));
  EXPECT_FALSE(matches("layers", "n_layers"));
  EXPECT_TRUE(matches(".*_layers", std::string(1'000'000, 'a') + "_layers"));
}

TEST(Pattern, NestedRepetitionOnALongTextReturns) {
  EXPECT_FALSE(matches("(a*)*b", std::string(100'000, 'a')));
}

TEST(Pattern, AMalformedOneThrows) { EXPECT_THROW(matches("(?!a).*", "b"), std::invalid_argument); }

TEST(Pattern, TheTablesExceptionsAreLeftAlone) {
  Json rates = R"({"hidden_dropout": 0, "use_token_dropout": 0})"_json;
  shrink(rates, Origin::kDefaults);
  EXPECT_EQ(rates, R"({"hidden_dropout": 0.1, "use_token_dropout": 0})"_json);

  Json stack = R"({"depth": 3, "layer_types": ["a", "a", "a"],
                   "mtp_layer_types": ["a", "b", "c"]})"_json;
  thin_layers(stack);
  EXPECT_EQ(stack["layer_types"].size(), 2);
  EXPECT_EQ(stack["mtp_layer_types"].size(), 3);
}

}  // namespace
}  // namespace gradparity::models
