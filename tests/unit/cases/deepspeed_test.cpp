#include "cases/deepspeed.h"

#include <nlohmann/json.hpp>

#include "scratch.h"

namespace gradparity {
namespace {

using nlohmann::json;
using testing::Contains;
using testing::HasSubstr;

std::string read(const std::string& text) {
  const Scratch scratch;
  return read_deepspeed_config(scratch.write("ds.json", text));
}

DeepSpeedSetup zero(const std::string& text, Mode mode = {}, Device device = Device::cpu) {
  mode.parallel = Parallel::zero3;
  return zero_setup(read(text), mode, device, 8000);
}

TEST(DeepSpeedConfig, OldKeysAutoValuesAndAWindowsEditorChangeNothing) {
  EXPECT_EQ(read("\xEF\xBB\xBF{\r\n// copied\r\n"
                 R"("train_batch_size": "auto", "bfloat16": {"enabled": "true"},
                    "zero_optimization": {"stage": 3.0, "cpu_offload": true, "sub_group_size": "auto",
                      "offload_param": {"device": "none"}, "stage3_max_live_parameters": 1e3}})"),
            read(R"({"bf16": {"enabled": true}, "zero_optimization": {"stage": 3,
                     "offload_optimizer": {"device": "cpu"}, "max_live_parameters": 1000}})"));
}

TEST(DeepSpeedConfig, AMissingStageIsZeroAndAutoLeavesItOpen) {
  EXPECT_FALSE(
      with_deepspeed_defaults({}, read(R"({"zero_optimization": {}})")).contains("parallel"));
  EXPECT_EQ(with_deepspeed_defaults({}, read(R"({"zero_optimization": {"stage": "auto"}})"))
                .at("parallel"),
            "zero1,zero2,zero3");
}

TEST(DeepSpeedConfig, TorchAutocastSetsThePrecisionAndCastsNoWeights) {
  const std::string text = R"({"zero_optimization": {"stage": 3}, "bf16": {"enabled": "auto"},
                               "torch_autocast": {"enabled": true, "dtype": "torch.bfloat16"}})";
  const Mode mode{.precision = Precision::bf16, .parallel = Parallel::zero3};
  EXPECT_EQ(with_deepspeed_defaults({}, read(text)).at("precision"), "bf16");
  EXPECT_FALSE(casts_weights(read(text), mode));
  EXPECT_EQ(json::parse(zero(text, mode).json)["torch_autocast"]["dtype"], "bfloat16");
  EXPECT_FALSE(json::parse(zero(text).json).contains("torch_autocast"));
  EXPECT_REFUSED(
      read(R"({"zero_optimization": {}, "torch_autocast": {"enabled": true, "dtype": "bfloat"}})"),
      "did you mean 'bfloat16'");
}

TEST(DeepSpeedConfig, AFaultIsNamedWithItsPlace) {
  EXPECT_REFUSED(read("[]"), "ds.json");
  EXPECT_REFUSED(read(R"({"zero_optimization": {"reduce_bucket_size": "big"}})"),
                 "zero_optimization.reduce_bucket_size");
  EXPECT_REFUSED(read(R"({"zero_optimization": {"offload_param": {"device": "nvm"}}})"),
                 "did you mean 'nvme'");
  EXPECT_REFUSED(read(R"({"activation_checkpointing": {"contiguous_memory_optimization": true}})"),
                 "needs partition_activations");
  EXPECT_REFUSED(
      read(R"({"zero_optimization": true, "fp16": {"enabled": true}, "bf16": {"enabled": true}})"),
      "both enabled");
}

TEST(DeepSpeedConfig, SuppliesOnlyTheAxesThatWereLeftOut) {
  const std::string config =
      read(R"({"zero_optimization": {"stage": 2}, "fp16": {"enabled": "auto"},
                                      "gradient_accumulation_steps": 8})");
  EXPECT_EQ(with_deepspeed_defaults({}, config), (Axes{{"parallel", "zero2"},
                                                       {"precision", "fp32,fp16"},
                                                       {"backward", "outside"},
                                                       {"step", "single,accumulate"}}));
  EXPECT_EQ(with_deepspeed_defaults({{"parallel", "zero3"}}, config).at("parallel"), "zero3");
  EXPECT_EQ(with_deepspeed_defaults({}, ""), Axes{});
}

TEST(DeepSpeedConfig, BucketsAreSmallerThanTheModel) {
  const DeepSpeedSetup setup =
      zero(R"({"zero_optimization": {"reduce_bucket_size": 5e8, "allgather_bucket_size": 10}})");
  const json sizes = json::parse(setup.json)["zero_optimization"];
  EXPECT_EQ(sizes["reduce_bucket_size"], 1000);
  EXPECT_EQ(sizes["allgather_bucket_size"], 10);
  EXPECT_EQ(sizes["prefetch_bucket_size"], 1000);
  EXPECT_THAT(setup.notes, Contains(HasSubstr("lowered reduce_bucket_size to 1000,")));
}

TEST(DeepSpeedConfig, NothingThatWritesFilesOrReachesTheNetworkIsPassedOn) {
  const DeepSpeedSetup setup = zero(
      R"({"wandb": {"enabled": true},
          "zero_optimization": {"stage": 3,
                                "offload_param": {"device": "nvme", "nvme_path": "/scratch"}}})",
      {}, Device::cuda);
  EXPECT_THAT(setup.json, testing::Not(testing::AnyOf(HasSubstr("wandb"), HasSubstr("nvme"))));
  EXPECT_THAT(setup.notes, testing::ElementsAre(HasSubstr("not to NVMe"), HasSubstr("wandb")));
}

TEST(DeepSpeedConfig, WeightsAreCastOnlyToTheModesOwnPrecision) {
  const std::string text =
      R"({"zero_optimization": {}, "fp16": {"enabled": true, "loss_scale": 0}})";
  EXPECT_EQ(json::parse(zero(text, {.precision = Precision::fp16}).json)["fp16"],
            (json{{"enabled", true}, {"loss_scale", 1}}));
  const DeepSpeedSetup other = zero(text, {.precision = Precision::bf16});
  EXPECT_THAT(other.json, testing::Not(HasSubstr("16")));
  EXPECT_THAT(other.notes, Contains(HasSubstr("fp16 is off")));
}

}  // namespace
}  // namespace gradparity
