#include <ATen/autocast_mode.h>
#include <gradparity/observer.h>

#include "scratch.h"
#include "write_tensors.h"
#include "zoo/model.h"
#include "zoo/zoo.h"

namespace gradparity::zoo {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

std::shared_ptr<Model> small(const std::string& type, const std::string& changes = "{}",
                             int seed = 0) {
  at::manual_seed(seed);
  return make_model(small_config(type).with(changes));
}

// The loss, and the gradient of each parameter that trains.
NamedTensors step(Model& model, bool autocast = false) {
  model.zero_grad();
  at::manual_seed(1);
  at::autocast::set_autocast_enabled(at::kCPU, autocast);
  NamedTensors results{{"loss", model.forward(model.batch(2)).loss}};
  at::autocast::set_autocast_enabled(at::kCPU, false);
  at::autocast::clear_cache();
  results["loss"].backward();
  for (const auto& parameter : model.named_parameters()) {
    if (parameter->requires_grad()) results[parameter.key()] = parameter->grad();
  }
  return results;
}

void expect_close(const NamedTensors& actual, const NamedTensors& expected, double tolerance = 0) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    ASSERT_TRUE(tensor.defined() && actual.at(name).defined()) << name;
    EXPECT_TRUE(actual.at(name).allclose(tensor, 0, tolerance)) << name;
  }
}

struct Recomputations : RegionObserver {
  Recomputations() { observe_regions(this); }
  ~Recomputations() override { observe_regions(nullptr); }
  void begin(const CheckpointCall& /*region*/, Phase phase, const Tensors& /*inputs*/) override {
    if (phase == Phase::recomputation) ++count;
  }
  int count = 0;
};

class EachModel : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Zoo, EachModel, ::testing::ValuesIn(model_types()),
                         [](const auto& info) { return info.param; });

TEST_P(EachModel, NonReentrantAndOffloadKeepEveryBit) {
  const auto model = small(GetParam());
  for (const bool autocast : {false, true}) {
    model->set_checkpointing(std::nullopt);
    const NamedTensors control = step(*model, autocast);
    for (const Flavour flavour : {Flavour::non_reentrant, Flavour::offload}) {
      const Recomputations recomputations;
      model->set_checkpointing(flavour);
      expect_close(step(*model, autocast), control);
      EXPECT_EQ(recomputations.count, GetParam() == "t5" || GetParam() == "bart" ? 4 : 2);
    }
  }
}

TEST_P(EachModel, ReentrantAgreesInFloat64EvenAboveFrozenEmbeddings) {
  for (const bool frozen : {false, true}) {
    const auto model = small(GetParam());
    model->to(at::kDouble);
    for (const auto& parameter : model->named_parameters()) {
      if (frozen) parameter->set_requires_grad(parameter.key().find(".1.") != std::string::npos);
    }
    const NamedTensors control = step(*model);
    EXPECT_EQ(control.at("loss").scalar_type(), at::kDouble);
    model->set_checkpointing(Flavour::reentrant);
    expect_close(step(*model), control, 1e-13);
  }
}

TEST_P(EachModel, GradientsMatchAFiniteDifferenceInFloat64) {
  const auto model = small(GetParam(), R"({"pad_token_id": 127})");
  model->to(at::kDouble);
  const NamedTensors start = step(*model);
  constexpr double size = 1e-8;
  double predicted = 0;
  for (const auto& parameter : model->named_parameters()) {
    const Tensor& gradient = start.at(parameter.key());
    // A padding row moves the loss but is denied its gradient, so it must not move.
    Tensor direction = gradient.sign();
    if (direction.size(0) == 128) direction[127].zero_();
    predicted += (gradient * direction).sum().item<double>();
    parameter->detach().add_(direction, size);
  }
  const auto slope = (step(*model).at("loss") - start.at("loss")).item<double>() / size;
  EXPECT_NEAR(slope / predicted, 1, 1e-4);
}

TEST_P(EachModel, DropsOutInTrainingOnly) {
  const auto model = small(GetParam());
  const auto logits = [&] { return model->forward(model->batch(0)).logits; };
  EXPECT_FALSE(logits().equal(logits()));
  model->eval();
  EXPECT_TRUE(logits().equal(logits()));
}

TEST_P(EachModel, SavedWeightsLoadIntoAnotherModel) {
  const Scratch folder;
  const auto saved = small(GetParam());
  write_tensors(folder.path / "model.safetensors", saved->state());
  const auto loaded = small(GetParam(), "{}", 1);
  load_weights(*loaded, folder.path);
  expect_close(step(*loaded), step(*saved));
}

TEST_P(EachModel, AnObserverSeesEveryModuleThatHasNoChildren) {
  struct Seen : ModuleObserver {
    void leave(const torch::nn::Module& module, const Tensors* outputs) override {
      if (!outputs->empty()) modules.insert(&module);
    }
    std::set<const torch::nn::Module*> modules;
  } seen;
  const auto model = small(GetParam());
  observe_modules(&seen);
  call(model, model->batch(0));
  observe_modules(nullptr);
  EXPECT_TRUE(seen.modules.contains(model.get()));
  for (const auto& module : model->named_modules()) {
    if (!module.value()->children().empty() || module.key().ends_with("shared")) continue;
    EXPECT_TRUE(seen.modules.contains(module.value().get())) << module.key();
  }
}

TEST_P(EachModel, RefusesAnUnknownOptionOrInputByName) {
  EXPECT_THAT([] { small(GetParam(), R"({"sliding_window": 4})"); }, refused("sliding_window"));
  const auto model = small(GetParam());
  NamedTensors inputs = model->batch(0);
  inputs["position_ids"] = at::arange(16);
  EXPECT_THAT([&] { model->forward(inputs); }, refused("position_ids"));
}

TEST(Zoo, PaddedTokensDoNotReachTheOthers) {
  for (const std::string type : {"bart", "gpt2", "llama", "opt", "t5"}) {
    const auto model = small(type);
    model->eval();
    NamedTensors inputs = model->batch(0);
    EXPECT_FALSE(inputs["attention_mask"].all().item<bool>());
    inputs["attention_mask"].select(1, 1).zero_();
    const Tensor before = model->forward(inputs).logits.select(1, 3);
    inputs["input_ids"].select(1, 1).fill_(9);
    EXPECT_TRUE(model->forward(inputs).logits.select(1, 3).equal(before)) << type;
  }
}

TEST(Zoo, RefusesOptionsThatAreNotImplemented) {
  const std::vector<std::array<std::string, 3>> cases{
      {"llama", R"({"rope_scaling": {"type": "yarn"}})", "rope_scaling.type is \"yarn\""},
      {"llama", R"({"rope_parameters": {"beta_fast": 1}})", "rope_parameters.beta_fast"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads is 3"},
      {"llama", R"({"architectures": ["LlamaForSequenceClassification"]})", "architectures"},
      {"llama", R"({"model_type": "lama"})", "did you mean 'llama'"},
      {"opt", R"({"layerdrop": 0.1})", "layerdrop is 0.1"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"t5", R"({"feed_forward_proj": "gated-mish"})", "feed_forward_proj"},
      {"bart", R"({"normalize_before": true})", "normalize_before"},
      {"vit", R"({"problem_type": "regression"})", "problem_type"}};
  for (const auto& c : cases) EXPECT_THAT([&] { small(c[0], c[1]); }, refused(c[2]));
}

TEST(Zoo, OldAndNewSpellingsOfRotaryOptionsAgree) {
  const NamedTensors old = step(
      *small("llama", R"({"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2}})"));
  expect_close(old, step(*small("llama", R"({"rope_parameters":
      {"rope_theta": 50, "rope_type": "linear", "factor": 2}})")));
  const std::string query = "model.layers.0.self_attn.q_proj.weight";
  EXPECT_FALSE(old.at(query).equal(step(*small("llama")).at(query)));
}

TEST(Weights, ATiedWeightIsListedOnceUntilACheckpointHoldsItApart) {
  const Scratch folder;
  const auto model = small("gpt2");
  EXPECT_FALSE(model->state().contains("lm_head.weight"));
  NamedTensors stored = small("gpt2", "{}", 1)->state();
  stored["lm_head.weight"] = stored["transformer.wte.weight"];
  write_tensors(folder.path / "same", stored);
  load_weights(*model, folder.path / "same");
  EXPECT_THAT(model->tied_names(), ElementsAre(Pair("lm_head.weight", "transformer.wte.weight")));

  stored["lm_head.weight"] = stored["lm_head.weight"] + 1;
  write_tensors(folder.path / "apart", stored);
  load_weights(*model, folder.path / "apart");
  expect_close(model->state(), stored);
}

TEST(Weights, ACheckpointThatDoesNotFitChangesNothing) {
  const Scratch folder;
  const auto model = small("llama");
  const auto load = [&](const std::string& changes) {
    write_tensors(folder.path / "model.safetensors", small("llama", changes, 1)->state());
    load_weights(*model, folder.path);
  };
  EXPECT_THAT([&] { load(R"({"num_hidden_layers": 1})"); }, refused("q_proj.weight is missing"));
  EXPECT_THAT([&] { load(R"({"num_hidden_layers": 3})"); }, refused("no place for model.layers.2"));
  EXPECT_THAT([&] { load(R"({"vocab_size": 9})"); },
              refused("[9, 32], but the config makes it [128, 32]"));
  expect_close(model->state(), small("llama")->state());
}

TEST(Weights, TensorsOfEveryDtypeAndLayoutSurviveAFile) {
  const Scratch folder;
  NamedTensors tensors{{"empty", at::zeros({0, 3})}, {"scalar", at::ones({})}};
  for (const auto type : {at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kShort,
                          at::kChar, at::kByte, at::kBool}) {
    tensors[c10::toString(type)] = at::arange(15).view({3, 5}).to(type).t();
  }
  write_tensors(folder.path / "all", tensors);
  NamedTensors read;
  for (const auto& [name, stored] : list_safetensors(folder.path / "all")) {
    read[name] = read_tensor(stored);
  }
  expect_close(read, tensors);
}

}  // namespace
}  // namespace gradparity::zoo
