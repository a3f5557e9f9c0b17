#include "models/shrink.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>

namespace gradparity::models {
namespace {

using testing::HasSubstr;

Json large(const Json& more = Json::object()) {
  Json config = R"({"model_type": "next_month", "hidden_size": 4096, "num_hidden_layers": 32,
    "num_attention_heads": 32, "vocab_size": 50000, "attention_dropout": 0.0})"_json;
  config.update(more);
  return config;
}

Json shrunk(Json config) {
  shrink(config, Origin::kUser);
  return config;
}

TEST(Shrink, AnUnknownArchitectureIsShrunkByTheNamesOfItsKeys) {
  Json config = large({{"tie_word_embeddings", true}});
  EXPECT_EQ(shrink(config, Origin::kUser),
            "shrunk: layers 32 to 2, width 4096 to 32, vocabulary 50000 to 128; dropout on");
  EXPECT_EQ(config["attention_dropout"], 0.1);
  EXPECT_EQ(config["tie_word_embeddings"], true);
}

TEST(Shrink, AUsersSmallConfigKeepsItsSizesButALibraryDefaultDoesNot) {
  const Json small = large({{"hidden_size", 96}, {"num_hidden_layers", 5}});
  Json expected = small;
  expected["attention_dropout"] = 0.1;
  EXPECT_EQ(shrunk(small), expected);
  Json config = small;
  shrink(config, Origin::kDefaults);
  EXPECT_EQ(config["hidden_size"], 32);
}

TEST(Shrink, KeyHeadsStayAsManyFewerOrOne) {
  for (const auto& [before, after] : {std::pair{32, 4}, {8, 2}, {1, 1}}) {
    const Json config = shrunk(large({{"num_key_value_heads", before}}));
    EXPECT_EQ(config["num_attention_heads"], 4);
    EXPECT_EQ(config["num_key_value_heads"], after);
  }
}

TEST(Shrink, ExpertsAndTheDenseLayerBelowThemStay) {
  const Json config = shrunk(
      large({{"first_k_dense_replace", 3}, {"n_routed_experts", 256}, {"num_experts_per_tok", 8}}));
  EXPECT_EQ(config["num_hidden_layers"], 2);
  EXPECT_EQ(config["first_k_dense_replace"], 1);
  EXPECT_EQ(config["n_routed_experts"], 4);
  EXPECT_EQ(config["num_experts_per_tok"], 2);
}

TEST(Shrink, ALayerThatSharesKeysKeepsTheLayerThatItReads) {
  const Json config =
      shrunk(large({{"num_hidden_layers", 8}, {"kv_source_layers", {0, 1, 2, 3, 3, 3, 6, 6}}}));
  EXPECT_EQ(config["num_hidden_layers"], 3);
  EXPECT_EQ(config["kv_source_layers"], Json({0, 1, 1}));
}

TEST(Shrink, RotaryListsFitTheNarrowHead) {
  const Json config = shrunk(
      large({{"rope_parameters",
              {{"mrope_section", {16, 24, 24}}, {"long_factor", std::vector<double>(64, 1.5)}}}}));
  EXPECT_EQ(config["rope_parameters"]["mrope_section"], Json({1, 1, 2}));
  EXPECT_EQ(config["rope_parameters"]["long_factor"].size(), 4);
}

TEST(Shrink, AnArchitecturesOwnSettingsFollowTheRulesAtAnyDepth) {
  const Json config = shrunk(
      {{"text_config", large({{"model_type", "mamba2"}, {"expand", 2}, {"num_heads", 128}})}});
  EXPECT_EQ(config["text_config"]["head_dim"], 2 * 32 / 4);
}

TEST(Shrink, TheNoteTellsOfAReplacedBackbone) {
  Json config = large({{"backbone_config", {{"model_type", "timm_backbone"}}}});
  EXPECT_THAT(shrink(config, Origin::kUser), HasSubstr("stands in for the timm backbone"));
}

std::set<Json> kinds_of_layer(const Json& config) {
  std::set<Json> kinds;
  const int depth = config["num_hidden_layers"];
  const Json& crossing = config["cross_attention_layers"];
  for (int layer = 0; layer < depth; ++layer) {
    kinds.insert(
        Json::array({config["layer_types"].at(layer), layer < config["first_k_dense_replace"],
                     depth - layer <= config["num_kv_shared_layers"],
                     std::count(crossing.begin(), crossing.end(), layer)}));
  }
  return kinds;
}

TEST(ShrinkProperty, EveryKindOfLayerIsKeptOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const int depth = 3 + random() % 60;
    Json config = large({{"num_hidden_layers", depth},
                         {"first_k_dense_replace", random() % 4},
                         {"num_kv_shared_layers", random() % depth},
                         {"cross_attention_layers", Json::array()}});
    for (int layer = 0; layer < depth; ++layer) {
      config["layer_types"].push_back(random() % 5 == 0 ? "full" : "sliding");
      if (random() % 9 == 0) config["cross_attention_layers"].push_back(layer);
    }
    const Json after = shrunk(config);
    const auto kinds = kinds_of_layer(config);
    EXPECT_EQ(kinds_of_layer(after), kinds) << config;
    EXPECT_EQ(after["num_hidden_layers"], std::max<size_t>(kinds.size(), 2)) << config;
  }
}

TEST(ShrinkProperty, SpecialTokensFitTheVocabularyAndStayEqualOrDistinct) {
  const std::vector<std::string> keys{"bos_token_id", "eos_token_id", "pad_token_id",
                                      "image_token_index"};
  std::mt19937 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    Json config = large();
    for (const auto& key : keys) config[key] = 124 + random() % 8;
    const Json after = shrunk(config);
    for (const auto& a : keys) {
      EXPECT_LT(after[a], after["vocab_size"]);
      for (const auto& b : keys) EXPECT_EQ(after[a] == after[b], config[a] == config[b]) << config;
    }
  }
}

}  // namespace
}  // namespace gradparity::models
