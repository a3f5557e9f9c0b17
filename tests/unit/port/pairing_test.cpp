#include "port/pairing.h"

#include <random>

#include "port/inputs.h"
#include "samples.h"

namespace gradparity::port {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

WeightPairing paired(const Evaluation& port, const Evaluation& reference,
                     const Renames& rename = Renames()) {
  Reading reading;
  return pair_weights(port, reference, rename, reading);
}

Evaluation survey(const std::vector<std::string>& names,
                  std::map<std::string, std::string> tied = {}) {
  Evaluation evaluation{.tied = std::move(tied)};
  for (const std::string& name : names) evaluation.weights.push_back(tensor<float>({1, 2}, name));
  return evaluation;
}

TEST(Pairing, AnyNameOfATiedWeightWillDo) {
  const WeightPairing found = paired(survey({"head.w"}, {{"embed.w", "head.w"}}),
                                     survey({"embed.w"}, {{"head.w", "embed.w"}}));
  EXPECT_THAT(found.copied, Contains(FieldsAre("head.w", "embed.w", false)));
  EXPECT_THAT(found.tie_errors, IsEmpty());
}

TEST(Pairing, FindsATieThatOnlyOneSideHas) {
  const Evaluation tied = survey({"embed.w"}, {{"head.w", "embed.w"}});
  const Evaluation apart = survey({"embed.w", "head.w"});
  const WeightPairing untied = paired(apart, tied);
  EXPECT_EQ(untied.copied.size(), 2);
  EXPECT_THAT(untied.tie_errors,
              ElementsAre(Field(&Finding::message, HasSubstr("one tensor in the reference"))));
  const WeightPairing overtied = paired(tied, apart);
  EXPECT_THAT(overtied.tie_errors,
              ElementsAre(Field(&Finding::message, HasSubstr("one tensor in the port"))));
  EXPECT_THAT(overtied.reference_only, IsEmpty());
}

Snapshot shaped(const std::string& name, std::vector<int64_t> shape) {
  return {.role = Role::weight, .name = name, .present = true, .shape = std::move(shape)};
}

TEST(Pairing, ListsEveryObstacleAndRefusesRulesThatMergeNames) {
  const Evaluation port{.weights = {shaped("a", {3}), shaped("b", {4}), shaped("mine", {5})}};
  const Evaluation reference{
      .weights = {shaped("a", {2}), shaped("b", {2}), shaped("theirs", {6})}};
  EXPECT_THAT(paired(port, reference).obstacles,
              ElementsAre(HasSubstr("the port's mine"), HasSubstr("the reference's theirs"),
                          "a: the port has [3], the reference [2]",
                          "b: the port has [4], the reference [2]"));
  EXPECT_THAT([] { paired(survey({"a", "b"}), survey({"a"}), Renames({"b=a"})); },
              refused("turns both a and b into a"));
}

TEST(Pairing, ASquareMatrixLiesAsTheOthersOfItsTypeDo) {
  const auto model = [](const std::string& type, const std::vector<int64_t>& wide) {
    return Evaluation{.modules = {{"up", type}, {"out", type}},
                      .weights = {shaped("out.w", {4, 4}), shaped("up.w", wide)}};
  };
  EXPECT_THAT(paired(model("Linear", {8, 4}), model("Conv1D", {4, 8})).copied,
              ::testing::Each(Field(&Pair::transposed, true)));
  EXPECT_THAT(paired(model("Mine", {8, 4}), model("Linear", {8, 4})).copied,
              ::testing::Each(Field(&Pair::transposed, false)));
  EXPECT_THAT(paired(model("Linear", {8, 4}), model("Linear", {4, 8})).obstacles,
              ElementsAre(HasSubstr("up.w")));
}

/// Layers of one shape that run in a chain, and are made in a random order.
Evaluation chain(const std::string& prefix, int layers, std::mt19937& random) {
  Evaluation model;
  for (int index = 0; index < layers; ++index) {
    const std::string name = prefix + std::to_string(index) + ".w";
    model.weights.push_back(shaped(name, {4, 4}));
    model.trace.push_back({.inputs = std::vector(index > 0 ? 1 : 0, index - 1),
                           .weights = {name},
                           .reads_batch = index == 0});
  }
  std::ranges::shuffle(model.weights, random);
  return model;
}

TEST(Pairing, OtherNamesGoByTheOrderOfUseHoweverTheLayersWereMade) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const int layers = 1 + static_cast<int>(random() % 12);
    Reading reading;
    const WeightPairing found =
        pair_weights(chain("a", layers, random), chain("b", layers, random), Renames(), reading);
    ASSERT_EQ(found.copied.size(), layers) << "seed " << seed;
    for (const Pair& pair : found.copied) EXPECT_EQ(pair.port.substr(1), pair.reference.substr(1));
    EXPECT_THAT(reading.questions, IsEmpty());
  }
}

Evaluation side_by_side(const std::vector<std::string>& layers) {
  Evaluation model;
  for (const std::string& layer : layers) {
    model.weights.push_back(shaped(layer + ".w", {4, 4}));
    model.trace.push_back({.weights = {layer + ".w"}, .reads_batch = true});
  }
  return model;
}

TEST(Pairing, LayersSideBySideGoByTheirInitialsOrElseAreAQuestion) {
  EXPECT_THAT(
      paired(side_by_side({"wv", "wq", "wk"}), side_by_side({"query", "key", "value"})).copied,
      ElementsAre(FieldsAre("wv.w", "value.w", false), FieldsAre("wq.w", "query.w", false),
                  FieldsAre("wk.w", "key.w", false)));
  Reading reading;
  std::set<std::string> gates;
  do {
    gates.insert(
        pair_weights(side_by_side({"w1", "w3"}), side_by_side({"gate", "up"}), Renames(), reading)
            .copied.at(0)
            .reference);
  } while (reading.next());
  EXPECT_THAT(gates, ElementsAre("gate.w", "up.w"));
}

TEST(Readings, OneIsTakenOnlyIfItIsClearlyTheBest) {
  const auto best = [](const std::vector<double>& errors) {
    Reading reading;
    reading.ask("gate", 3, "unclear");
    std::vector<std::string> obstacles;
    reading = best_reading(
        reading, [&](Reading& tried) { return errors.at(tried.ask("gate", 3)); }, obstacles);
    return obstacles.empty() ? reading.ask("gate", 3) : -1;
  };
  EXPECT_EQ(best({0.5, 1e-7, 1e-7}), 1);
  EXPECT_EQ(best({0.5, 0.4, 1e-3}), 2);
  EXPECT_EQ(best({0.5, 0.4, 0.1}), -1);
  EXPECT_EQ(best({HUGE_VAL, HUGE_VAL, HUGE_VAL}), 0);
}

Input ids(const std::string& name, const std::vector<int64_t>& values, bool required = false) {
  Input input{tensor(values, name), "int64", false, name, required};
  input.values.shape = {1, std::ssize(values)};
  return input;
}

TEST(Inputs, GoByKindAndAnOptionalOneIsLeftOutOnBothSides) {
  const Evaluation port{.batches = {{ids("targets", {2, 3}), ids("idx", {1, 2})}}};
  Evaluation reference{.batches = {{ids("input_ids", {5, 6}), ids("attention_mask", {1, 0}),
                                    ids("labels", {5, 6})}}};
  Reading reading;
  InputPairing found = pair_inputs(port, reference, Renames(), reading);
  EXPECT_THAT(found.pairs, ElementsAre(FieldsAre("idx", "input_ids", false),
                                       FieldsAre("targets", "labels", false)));
  EXPECT_EQ(found.reference_batches.at(0).size(), 2);
  EXPECT_THAT(found.obstacles, IsEmpty());

  reading.questions.at("-1 in targets").answer = 1;
  EXPECT_THAT(
      integers(pair_inputs(port, reference, Renames(), reading).port_batches.at(0).at(1).values),
      ElementsAre(6, -1));

  reference.batches[0][1].required = true;
  EXPECT_THAT(pair_inputs(port, reference, Renames(), reading).obstacles,
              ElementsAre(HasSubstr("'attention_mask'")));
}

TEST(Inputs, AMaskIsInvertedOnlyIfThePortsOwnIs) {
  const Evaluation reference{.batches = {{ids("attention_mask", {1, 1, 0})}}};
  for (const int64_t kept : {0, 1}) {
    Reading reading;
    const InputPairing found =
        pair_inputs({.batches = {{ids("mask", {kept, kept})}}}, reference, Renames(), reading);
    EXPECT_THAT(integers(found.port_batches.at(0).at(0).values), ElementsAre(kept, kept, 1 - kept));
    EXPECT_THAT(reading.questions, IsEmpty());
  }
}

}  // namespace
}  // namespace gradparity::port
