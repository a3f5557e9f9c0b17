#pragma once

#include "zoo/attention.h"
#include "zoo/model.h"

namespace gradparity::zoo::gpt2 {

/// Attention whose queries, keys and values come from one projection.
class FusedAttention : public Block {
 public:
  FusedAttention(std::int64_t width, const Heads& heads, double output_dropout)
      : heads_(heads),
        output_dropout_(output_dropout),
        input_(add<Linear>("c_attn", Linear::Options{width, 3 * width, true, true})),
        output_(add<Linear>("c_proj", Linear::Options{width, width, true, true})) {}

  Tensor forward(const Tensor& x, const Context& context) {
    const Tensors parts = call(input_, x).chunk(3, -1);
    const Tensor mixed = attend(parts[0], parts[1], parts[2], context, heads_, is_training());
    return dropout(call(output_, mixed), output_dropout_);
  }

 private:
  Heads heads_;
  double output_dropout_;
  Child<Linear> input_, output_;
};

class DecoderLayer : public Layer {
 public:
  DecoderLayer(const Heads& heads, const Mlp::Options& mlp, double epsilon)
      : attention_norm_(add<LayerNorm>("ln_1", mlp.width, epsilon)),
        attention_(add<FusedAttention>("attn", mlp.width, heads, mlp.output_dropout)),
        mlp_norm_(add<LayerNorm>("ln_2", mlp.width, epsilon)),
        mlp_(add<Mlp>("mlp", mlp)) {}

  Tensor forward(const Tensor& hidden, const Context& context) override {
    const Tensor mixed = hidden + call(attention_, call(attention_norm_, hidden), context);
    return mixed + call(mlp_, call(mlp_norm_, mixed));
  }

 private:
  Child<LayerNorm> attention_norm_;
  Child<FusedAttention> attention_;
  Child<LayerNorm> mlp_norm_;
  Child<Mlp> mlp_;
};

class Body : public Block {
 public:
  explicit Body(Config& config)
      : text(Text::read(config, 50257, std::nullopt)),
        dropout_(config.probability("embd_pdrop", 0.1)) {
    // Four sizes have an alias, such as hidden_size for n_embd, which takes precedence.
    const std::int64_t width = config.size("hidden_size", config.size("n_embd", 768));
    const std::int64_t depth = config.size("num_hidden_layers", config.size("n_layer", 12));
    text.longest = config.size("max_position_embeddings", config.size("n_positions", 1024));
    const std::int64_t head_count =
        config.heads(config.contains("num_attention_heads") ? "num_attention_heads" : "n_head",
                     config.size("n_head", 12), width);

    Heads heads = Heads::scaled(width / head_count, config.probability("attn_pdrop", 0.1));
    const double scale = config.flag("scale_attn_weights", true) ? heads.scale : 1;
    const bool scale_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
    const Mlp::Options mlp{
        .names = {"c_fc", "act", "c_proj"},
        .width = width,
        .inner = config.size("n_inner", 4 * width),
        .activation = Activation::read(config, "activation_function", "gelu_new"),
        .transposed = true,
        .output_dropout = config.probability("resid_pdrop", 0.1)};
    const double epsilon = config.number("layer_norm_epsilon", 1e-5);

    tokens = add<Embedding>("wte", Embedding::Options{text.vocabulary, width});
    positions_ = add<Embedding>("wpe", Embedding::Options{text.longest, width});
    layers_ = add<Layers>("h");
    for (std::int64_t i = 0; i < depth; ++i) {
      heads.scale = scale_by_depth ? scale / (i + 1) : scale;
      layers_->append<DecoderLayer>(heads, mlp, epsilon);
    }
    norm_ = add<LayerNorm>("ln_f", width, epsilon);
    residuals = 2 * depth;
  }

  Tensor forward(const Tensor& ids, const Tensor& mask) {
    const Tensor words = call(tokens, ids);
    const Tensor hidden = dropout(words + call(positions_, positions(ids).unsqueeze(0)), dropout_);
    return call(norm_, call(layers_, hidden, Context{mask_bias(hidden, mask, /*causal=*/true)}));
  }

  Text text;
  Child<Embedding> tokens;
  std::int64_t residuals = 0;

 private:
  double dropout_;
  Child<Embedding> positions_;
  Child<Layers> layers_;
  Child<LayerNorm> norm_;
};

class LmHeadModel : public CausalLm<Body> {
 public:
  static constexpr const char* small = R"({
    "vocab_size": 128, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64,
    "bos_token_id": 1, "eos_token_id": 2})";

  explicit LmHeadModel(Config& config) {
    config.inert({"n_ctx", "summary_activation", "summary_first_dropout", "summary_proj_to_labels",
                  "summary_type", "summary_use_proj"});
    config.only("reorder_and_upcast_attn", "false");
    const auto body = add<Body>("transformer", config);
    add_head(body, config.flag("tie_word_embeddings", true));
    const double deviation = config.number("initializer_range", 0.02);
    initialise([&](const std::string& name) {
      return name.ends_with("c_proj.weight") ? deviation / std::sqrt(body->residuals) : deviation;
    });
  }

  [[nodiscard]] std::vector<std::string> names_for(const std::string& stored) const override {
    if (stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias")) return {};
    return {stored, "transformer." + stored};
  }
};

}  // namespace gradparity::zoo::gpt2
