#include "models/formula.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace gradparity::models {
namespace {

Size value_of(const std::string& formula) {
  return evaluate_in(R"({"a": 12, "zero": 0, "rate": 0.5, "none": null,
                         "tower": {"size": [3, 4, 5], "patch": 7}})"_json,
                     formula);
}

TEST(Formula, OperatorsBindFromProductsToAlternatives) {
  EXPECT_EQ(value_of("2 + a / 4 * 2 - 1"), 7);
  EXPECT_EQ(value_of("(2 + a) / 4"), 3);
  EXPECT_EQ(value_of("a or 2 + 1"), 12);
  EXPECT_EQ(value_of("absent * 2 or min(20, a + 1)"), 13);
}

TEST(Formula, OrTakesTheFirstValueEvenIfItIsZero) {
  EXPECT_EQ(value_of("absent or zero or a"), 0);
  EXPECT_EQ(value_of("order or minimum or min or 3"), 3);
}

TEST(Formula, MinIgnoresAnArgumentWithNoValue) {
  EXPECT_EQ(value_of("2 * min(a, min(absent or 5, 7))"), 10);
  EXPECT_EQ(value_of("min(absent, a)"), 12);
  EXPECT_EQ(value_of("min(a, absent)"), 12);
  EXPECT_EQ(value_of("min(absent, none)"), std::nullopt);
}

TEST(Formula, WhatIsNoIntegerHasNoValue) {
  for (const char* formula : {"absent", "rate", "none", "tower", "a / zero", "a + absent"}) {
    EXPECT_EQ(value_of(formula), std::nullopt) << formula;
  }
}

TEST(Formula, PathsIndexAndCountListsAndTakeALoneIntegerAsSquare) {
  EXPECT_EQ(value_of("tower.size.1"), 4);
  EXPECT_EQ(value_of("tower.size.last"), 5);
  EXPECT_EQ(value_of("tower.size.#"), 3);
  EXPECT_EQ(value_of("tower.size.3"), std::nullopt);
  EXPECT_EQ(value_of("tower.patch.1"), 7);
}

TEST(Formula, AMalformedOneIsRefused) {
  for (const char* formula : {"", "a +", "(a", "a a", "a % 2", "a | 2", "a < 2", "a or", "or",
                              "a or2", "min(a)", "min(a, 1, 2)", "max(a, 1)"}) {
    EXPECT_THROW(value_of(formula), std::invalid_argument) << formula;
  }
}

}  // namespace
}  // namespace gradparity::models
