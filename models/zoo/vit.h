#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "cases/error.h"
#include "zoo/attention.h"
#include "zoo/model.h"

namespace gradparity::zoo::vit {

using Area = std::array<std::int64_t, 2>;

/// Turns each patch of an image into a vector.
class Projection : public Weighted {
 public:
  Projection(std::int64_t channels, std::int64_t width, const Area& patch)
      : Weighted({width, channels, patch[0], patch[1]}, nullptr),
        bias_(register_parameter("bias", at::zeros({width}))) {}

  Tensor forward(const Tensor& pixels) {
    return at::conv2d(pixels.to(weight().scalar_type()), weight(), bias_,
                      weight().sizes().slice(2));
  }

 private:
  Tensor bias_;
};

class Embeddings : public Block {
 public:
  Embeddings(Config& config, std::int64_t width, double dropout) : dropout_(dropout) {
    const Area image = config.area("image_size", 224);
    const Area patch = config.area("patch_size", 16);
    if (patch[0] > image[0] || patch[1] > image[1]) {
      config.refuse("patch_size", "which is larger than the image");
    }
    image_shape = {config.size("num_channels", 3), image[0], image[1]};
    const std::int64_t patches = (image[0] / patch[0]) * (image[1] / patch[1]);
    class_token_ = register_parameter("cls_token", at::zeros({1, 1, width}));
    positions_ = register_parameter("position_embeddings", at::zeros({1, patches + 1, width}));
    projection_ =
        add<Block>("patch_embeddings")->add<Projection>("projection", image_shape[0], width, patch);
  }

  Tensor forward(const Tensor& pixels) {
    if (pixels.dim() != 4 || pixels.sizes().slice(1) != image_shape) {
      throw UsageError(c10::str("pixel_values is ", pixels.sizes(),
                                ", but must be a batch of images of ",
                                at::IntArrayRef(image_shape)));
    }
    const Tensor patches = call(projection_, pixels).flatten(2).transpose(1, 2);
    const Tensor sequence = at::cat({class_token_.expand({pixels.size(0), -1, -1}), patches}, 1);
    return dropout(sequence + positions_, dropout_);
  }

  /// Channels, height and width.
  std::vector<std::int64_t> image_shape;

 private:
  double dropout_;
  Tensor class_token_, positions_;
  Child<Projection> projection_;
};

class EncoderLayer : public Layer {
 public:
  EncoderLayer(const Attention::Options& attention, const Mlp::Options& mlp, double epsilon,
               double dropout)
      : attention_(add<Attention>("attention", attention)),
        attention_norm_(add<LayerNorm>("layernorm_before", mlp.width, epsilon)),
        mlp_norm_(add<LayerNorm>("layernorm_after", mlp.width, epsilon)),
        mlp_(add<Mlp>("mlp", mlp)),
        dropout_(dropout) {}

  Tensor forward(const Tensor& hidden, const Context& context) override {
    const Tensor mixed =
        hidden + dropout(call(attention_, call(attention_norm_, hidden), context), dropout_);
    return mixed + dropout(call(mlp_, call(mlp_norm_, mixed)), dropout_);
  }

 private:
  Child<Attention> attention_;
  Child<LayerNorm> attention_norm_, mlp_norm_;
  Child<Mlp> mlp_;
  double dropout_;
};

class ForImageClassification : public Model {
 public:
  static constexpr const char* small = R"({
    "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4,
    "image_size": 16, "patch_size": 4, "num_labels": 5, "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1})";

  explicit ForImageClassification(Config& config)
      : classes_(config.size("num_labels", config.count("id2label", 2))) {
    if (classes_ < 2) {
      config.refuse(config.contains("num_labels") ? "num_labels" : "id2label",
                    "but the native model does not implement regression");
    }
    config.inert({"encoder_stride", "pooler_act", "pooler_output_size", "tie_word_embeddings"});
    config.only("problem_type", R"("single_label_classification")");
    const std::int64_t width = config.size("hidden_size", 768);
    const std::int64_t heads = config.heads("num_attention_heads", 12, width);
    const Attention::Options attention{
        .names = {"q_proj", "k_proj", "v_proj", "o_proj"},
        .width = width,
        .query_heads = heads,
        .key_heads = heads,
        .heads = Heads::scaled(config.size("head_dim", width / heads),
                               config.probability("attention_probs_dropout_prob", 0)),
        .bias = config.flag("qkv_bias", true)};
    const Mlp::Options mlp{.names = {"fc1", "activation_fn", "fc2"},
                           .width = width,
                           .inner = config.size("intermediate_size", 3072),
                           .activation = Activation::read(config, "hidden_act", "gelu")};
    const double epsilon = config.number("layer_norm_eps", 1e-12);
    const double dropout = config.probability("hidden_dropout_prob", 0);

    const auto body = add<Block>("vit");
    embeddings_ = body->add<Embeddings>("embeddings", config, width, dropout);
    layers_ = body->add<Layers>("layers");
    for (std::int64_t i = config.size("num_hidden_layers", 12); i > 0; --i) {
      layers_->append<EncoderLayer>(attention, mlp, epsilon, dropout);
    }
    norm_ = body->add<LayerNorm>("layernorm", width, epsilon);
    classifier_ = add<Linear>("classifier", Linear::Options{width, classes_});
    initialise(config.number("initializer_range", 0.02));
  }

  Output forward(const NamedTensors& inputs) override {
    expect_inputs(inputs, "pixel_values", {"labels"});
    const Tensor patches = call(embeddings_, input(inputs, "pixel_values"));
    const Tensor hidden = call(norm_, call(layers_, patches, Context{}));
    const Tensor logits = call(classifier_, hidden.select(1, 0));
    return {cross_entropy(logits, input(inputs, "labels")), logits};
  }

  [[nodiscard]] NamedTensors batch(std::uint64_t seed) const override {
    const at::Generator generator = at::detail::createCPUGenerator(seed);
    const auto& shape = embeddings_->image_shape;
    return {{"pixel_values", at::randn({2, shape[0], shape[1], shape[2]}, generator)},
            {"labels", at::randint(classes_, {2}, generator, at::kLong)}};
  }

  /// Checkpoints keep the module names of transformers 4.
  [[nodiscard]] std::vector<std::string> names_for(const std::string& stored) const override {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> renamed{{
        {"encoder.layer.", "layers."},
        {"attention.query", "q_proj"},
        {"attention.key", "k_proj"},
        {"attention.value", "v_proj"},
        {"attention.output.dense", "attention.o_proj"},
        {"intermediate.dense", "mlp.fc1"},
        {"output.dense", "mlp.fc2"},
    }};
    if (stored.starts_with("vit.pooler.")) return {};
    std::string name = stored;
    for (const auto& [before, after] : renamed) {
      const std::size_t start = name.find(before);
      if (start != std::string::npos) name.replace(start, before.size(), after);
    }
    return {name};
  }

 private:
  std::int64_t classes_;
  Child<Embeddings> embeddings_;
  Child<Layers> layers_;
  Child<LayerNorm> norm_;
  Child<Linear> classifier_;
};

}  // namespace gradparity::zoo::vit
