#pragma once

#include <numbers>

#include "zoo/attention.h"
#include "zoo/model.h"

namespace gradparity::zoo::llama {

/// The cosines and sines of rotary position embeddings, for the two halves of a head.
class Rotary : public Block {
 public:
  Rotary(Config& config, std::int64_t head_width, std::int64_t longest) {
    if (head_width % 2 != 0) config.refuse("head_dim", "but rotary heads need an even width");
    // transformers 4 wrote rope_theta and rope_scaling, which override rope_parameters.
    const bool old = config.contains("rope_scaling");
    const std::string group = old ? "rope_scaling." : "rope_parameters.";
    const double theta = config.number(group + "rope_theta", config.number("rope_theta", 1e4));
    for (std::int64_t i = 0; i < head_width; i += 2) {
      frequencies_.push_back(std::pow(theta, -static_cast<double>(i) / head_width));
    }
    config.only("partial_rotary_factor", "1");
    config.only(group + "partial_rotary_factor", "1");

    const std::string key = group + (config.contains(group + "rope_type") ? "rope_type" : "type");
    config.text(group + "type", "");  // The old name of rope_type.
    const std::string type = config.text(key, "default");
    if (type == "default") return;
    if (type != "linear" && type != "llama3") {
      config.refuse(key, "but the native model implements only default, linear and llama3");
    }
    const double factor = config.required_number(group + "factor");
    if (type == "linear") {
      for (double& frequency : frequencies_) frequency /= factor;
      return;
    }
    const double low = config.required_number(group + "low_freq_factor");
    const double high = config.required_number(group + "high_freq_factor");
    const std::int64_t trained = config.size(group + "original_max_position_embeddings", longest);
    for (double& frequency : frequencies_) {
      const double turns = trained * frequency / (2 * std::numbers::pi);
      const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      frequency *= kept + (1 - kept) / factor;
    }
  }

  Tensors forward(const Tensor& hidden) {
    const Tensor position = at::arange(hidden.size(1), at::kDouble);
    const Tensor angles = (position.unsqueeze(1) * at::tensor(frequencies_)).repeat({1, 2});
    return {angles.cos().to(hidden.options()), angles.sin().to(hidden.options())};
  }

 private:
  std::vector<double> frequencies_;
};

class DecoderLayer : public Layer {
 public:
  DecoderLayer(const Attention::Options& attention, const Mlp::Options& mlp, double epsilon)
      : attention_(add<Attention>("self_attn", attention)),
        mlp_(add<Mlp>("mlp", mlp)),
        attention_norm_(add<RmsNorm>("input_layernorm", mlp.width, epsilon)),
        mlp_norm_(add<RmsNorm>("post_attention_layernorm", mlp.width, epsilon)) {}

  Tensor forward(const Tensor& hidden, const Context& context) override {
    const Tensor mixed = hidden + call(attention_, call(attention_norm_, hidden), context);
    return mixed + call(mlp_, call(mlp_norm_, mixed));
  }

 private:
  Child<Attention> attention_;
  Child<Mlp> mlp_;
  Child<RmsNorm> attention_norm_, mlp_norm_;
};

class Body : public Block {
 public:
  explicit Body(Config& config) : text(Text::read(config, 32000, std::nullopt)) {
    const std::int64_t width = config.size("hidden_size", 4096);
    const std::int64_t heads = config.heads("num_attention_heads", 32, width);
    const bool bias = config.flag("attention_bias", false);
    const Attention::Options attention{
        .names = {"q_proj", "k_proj", "v_proj", "o_proj"},
        .width = width,
        .query_heads = heads,
        .key_heads = config.heads("num_key_value_heads", heads, heads),
        .heads = Heads::scaled(config.size("head_dim", width / heads),
                               config.probability("attention_dropout", 0)),
        .bias = bias,
        .output_bias = bias};
    const Mlp::Options mlp{.names = {"up_proj", "act_fn", "down_proj", "gate_proj"},
                           .width = width,
                           .inner = config.size("intermediate_size", 11008),
                           .activation = Activation::read(config, "hidden_act", "silu"),
                           .bias = config.flag("mlp_bias", false)};
    const double epsilon = config.number("rms_norm_eps", 1e-6);
    text.longest = config.size("max_position_embeddings", 2048);

    tokens =
        add<Embedding>("embed_tokens", Embedding::Options{text.vocabulary, width, text.padding});
    layers_ = add<Layers>("layers");
    for (std::int64_t i = config.size("num_hidden_layers", 32); i > 0; --i) {
      layers_->append<DecoderLayer>(attention, mlp, epsilon);
    }
    norm_ = add<RmsNorm>("norm", width, epsilon);
    rotary_ = add<Rotary>("rotary_emb", config, attention.heads.width, text.longest);
  }

  Tensor forward(const Tensor& ids, const Tensor& mask) {
    const Tensor hidden = call(tokens, ids);
    const Tensors rotation = call(rotary_, hidden);
    const Context context{
        .bias = mask_bias(hidden, mask, /*causal=*/true), .cos = rotation[0], .sin = rotation[1]};
    return call(norm_, call(layers_, hidden, context));
  }

  Text text;
  Child<Embedding> tokens;

 private:
  Child<Layers> layers_;
  Child<RmsNorm> norm_;
  Child<Rotary> rotary_;
};

class ForCausalLm : public CausalLm<Body> {
 public:
  static constexpr const char* small = R"({
    "vocab_size": 128, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64,
    "attention_dropout": 0.1})";

  explicit ForCausalLm(Config& config) {
    config.inert({"pretraining_tp", "is_llama_config"});
    config.only("rope_interleaved", "false");
    add_head(add<Body>("model", config), config.flag("tie_word_embeddings", false));
    initialise(config.number("initializer_range", 0.02));
  }

  [[nodiscard]] std::vector<std::string> names_for(const std::string& stored) const override {
    if (stored.ends_with("rotary_emb.inv_freq")) return {};
    return Model::names_for(stored);
  }
};

}  // namespace gradparity::zoo::llama
