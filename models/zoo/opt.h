#pragma once

#include "zoo/fairseq_layer.h"
#include "zoo/model.h"

namespace gradparity::zoo::opt {

class Decoder : public Block {
 public:
  explicit Decoder(Config& config) : text(Text::read(config, 50272, 1)) {
    const std::int64_t width = config.size("hidden_size", 768);
    const std::int64_t word_width = config.size("word_embed_proj_dim", width);
    const FairseqLayer::Options layer{
        .width = width,
        .inner = config.size("ffn_dim", 3072),
        .heads = config.heads("num_attention_heads", 12, width),
        .activation = Activation::read(config, "activation_function", "relu"),
        .dropout = config.probability("dropout", 0.1),
        .attention_dropout = config.probability("attention_dropout", 0),
        .bias = config.flag("enable_bias", true),
        .affine_norm = config.flag("layer_norm_elementwise_affine", true),
        .norm_first = config.flag("do_layer_norm_before", true)};
    text.longest = config.size("max_position_embeddings", 2048);

    tokens = add<Embedding>("embed_tokens",
                            Embedding::Options{text.vocabulary, word_width, text.padding});
    positions_ = add<Embedding>(
        "embed_positions", Embedding::Options{text.longest + FairseqLayer::first_position, width});
    if (word_width != width) {
      narrow_ = add<Linear>("project_out", Linear::Options{width, word_width, false});
      widen_ = add<Linear>("project_in", Linear::Options{word_width, width, false});
    }
    if (!config.flag("_remove_final_layer_norm", false) && layer.norm_first) {
      norm_ = add<LayerNorm>("final_layer_norm", width, FairseqLayer::epsilon, layer.affine_norm);
    }
    layers_ = add<Layers>("layers");
    for (std::int64_t i = config.size("num_hidden_layers", 12); i > 0; --i) {
      layers_->append<FairseqLayer>(layer);
    }
  }

  Tensor forward(const Tensor& ids, const Tensor& mask) {
    Tensor hidden = call(tokens, ids);
    // Padding does not count as a position.
    const Tensor real = mask.defined() ? mask.to(at::kLong) : at::ones_like(ids);
    const Tensor placed =
        call(positions_, real.cumsum(1) * real - 1 + FairseqLayer::first_position);
    if (widen_) hidden = call(widen_, hidden);
    hidden = hidden + placed;
    hidden = call(layers_, hidden, Context{mask_bias(hidden, mask, /*causal=*/true)});
    if (norm_) hidden = call(norm_, hidden);
    return narrow_ ? call(narrow_, hidden) : hidden;
  }

  Text text;
  Child<Embedding> tokens;

 private:
  Child<Embedding> positions_;
  Child<Linear> widen_, narrow_;
  Child<LayerNorm> norm_;
  Child<Layers> layers_;
};

class ForCausalLm : public CausalLm<Decoder> {
 public:
  static constexpr const char* small = R"({
    "vocab_size": 128, "hidden_size": 32, "ffn_dim": 64, "num_hidden_layers": 2,
    "num_attention_heads": 4, "max_position_embeddings": 64, "attention_dropout": 0.1})";

  explicit ForCausalLm(Config& config) {
    config.only("layerdrop", "0");
    config.only("activation_dropout", "0");
    add_head(add<Block>("model")->add<Decoder>("decoder", config),
             config.flag("tie_word_embeddings", true));
    initialise(config.number("init_std", 0.02));
  }
};

}  // namespace gradparity::zoo::opt
