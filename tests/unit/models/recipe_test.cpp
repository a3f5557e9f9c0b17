#include "models/recipe.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "models/task.h"

namespace gradparity::models {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Json with_images() {
  return R"({"image_token_id": 9, "text_config": {"vocab_size": 12, "pad_token_id": 1},
             "vision_config": {"image_size": [32, 48]}})"_json;
}

Forward captioning() {
  return {"IMAGE_TEXT_TO_TEXT",
          {"input_ids", "attention_mask", "pixel_values", "labels"},
          {{"image_tokens", 6}}};
}

TEST(Recipe, APromptHoldsItsPlaceholdersAndPaddingAndNeitherIsALabel) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Json batch = make_batch(with_images(), captioning(), seed);
    EXPECT_EQ(batch["pixel_values"]["shape"], Json({2, 3, 32, 48}));
    const std::vector<int> ids = batch["input_ids"]["values"];
    EXPECT_EQ(std::ranges::count(ids, 9), 2 * 6);
    EXPECT_EQ(ids.back(), 1);
    for (size_t i = 0; i < ids.size(); ++i) {
      EXPECT_LT(ids[i], 12);
      EXPECT_EQ(batch["attention_mask"]["values"][i], ids[i] == 1 ? 0 : 1);
      EXPECT_EQ(batch["labels"]["values"][i], ids[i] == 1 || ids[i] == 9 ? -100 : ids[i]);
    }
  }
}

TEST(Recipe, ASeedDecidesTheValuesAndNotTheShapes) {
  const auto ids = [](int seed) {
    return make_batch(with_images(), captioning(), seed)["input_ids"];
  };
  EXPECT_EQ(ids(1), ids(1));
  EXPECT_NE(ids(1)["values"], ids(2)["values"]);
  EXPECT_EQ(ids(1)["shape"], ids(2)["shape"]);
}

TEST(Recipe, ATowerThatTheConfigLeavesOutGetsNoInput) {
  Json config = with_images();
  config["vision_config"] = nullptr;
  EXPECT_FALSE(make_batch(config, captioning(), 0).contains("pixel_values"));
}

TEST(Recipe, OnlyMediaWithAPlaceholderAndNoRuleAreMeasured) {
  EXPECT_THAT(media_to_measure(with_images()), ElementsAre("image"));
  Json config = with_images();
  config["model_type"] = "llama4";
  EXPECT_THAT(media_to_measure(config), ElementsAre());
}

TEST(Recipe, AForwardThatNoRuleKnowsIsRefusedWithItsArguments) {
  EXPECT_THAT([] { make_batch(Json::object(), {"BASE", {"molecule", "charge"}}, 0); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("molecule, charge")));
}

TEST(Task, TheNaturalClassIsTheFirstTaskThatCanCheckpoint) {
  std::vector<Head> heads{{"BASE", "XModel"}, {"CAUSAL_LM", "XDecoder"}, {"MASKED_LM", "XMasked"}};
  EXPECT_EQ(natural_class("x", heads), "XMasked");
  heads.back().checkpoints = false;
  EXPECT_EQ(natural_class("x", heads), "XDecoder");
  EXPECT_EQ(task_of("XDecoder", heads), "CAUSAL_LM");
  EXPECT_EQ(task_of("YForTokenClassification", heads), "TOKEN_CLASSIFICATION");
}

}  // namespace
}  // namespace gradparity::models
