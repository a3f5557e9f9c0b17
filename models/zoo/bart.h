#pragma once

#include "zoo/fairseq_layer.h"
#include "zoo/model.h"

namespace gradparity::zoo::bart {

/// The encoder or the decoder.
class Stack : public Block {
 public:
  Stack(Config& config, const std::string& side, const Embedding::Options& words,
        std::int64_t longest)
      : decoder_(side == "decoder"), dropout_(config.probability("dropout", 0.1)) {
    config.only(side + "_layerdrop", "0");
    const FairseqLayer::Options layer{
        .width = words.width,
        .inner = config.size(side + "_ffn_dim", 4096),
        .heads = config.heads(side + "_attention_heads", 16, words.width),
        .activation = Activation::read(config, "activation_function", "gelu"),
        .dropout = dropout_,
        .attention_dropout = config.probability("attention_dropout", 0),
        .activation_dropout = config.probability("activation_dropout", 0),
        .cross_attention = decoder_};
    std::int64_t depth = config.size(side + "_layers", 12);
    if (!decoder_) depth = config.size("num_hidden_layers", depth);

    tokens_ = add<Embedding>("embed_tokens", words);
    positions_ = add<Embedding>(
        "embed_positions", Embedding::Options{longest + FairseqLayer::first_position, words.width});
    layers_ = add<Layers>("layers");
    for (; depth > 0; --depth) layers_->append<FairseqLayer>(layer);
    norm_ = add<LayerNorm>("layernorm_embedding", words.width, FairseqLayer::epsilon);
  }

  Tensor forward(const Tensor& ids, const Tensor& mask, Context context) {
    Tensor hidden = call(tokens_, ids);
    const Tensor places = (positions(ids) + FairseqLayer::first_position).unsqueeze(0);
    hidden = hidden + call(positions_, decoder_ ? places : places.expand_as(ids));
    hidden = dropout(call(norm_, hidden), dropout_);
    context.bias = mask_bias(hidden, mask, /*causal=*/decoder_);
    return call(layers_, hidden, context);
  }

 private:
  bool decoder_;
  double dropout_;
  Child<Embedding> tokens_, positions_;
  Child<Layers> layers_;
  Child<LayerNorm> norm_;
};

class ForConditionalGeneration : public Model {
 public:
  static constexpr const char* small = R"({
    "vocab_size": 128, "d_model": 32, "max_position_embeddings": 64, "attention_dropout": 0.1,
    "encoder_layers": 2, "encoder_ffn_dim": 64, "encoder_attention_heads": 4,
    "decoder_layers": 2, "decoder_ffn_dim": 64, "decoder_attention_heads": 4})";

  explicit ForConditionalGeneration(Config& config)
      : text_(Text::read(config, 50265, 1)),
        start_(config.token("decoder_start_token_id", 2, text_.vocabulary)) {
    config.inert({"classifier_dropout", "classif_dropout"});
    // Old configs carry the flags that later became mBART, Marian and Pegasus.
    for (const char* key : {"add_bias_logits", "add_final_layer_norm", "normalize_before",
                            "static_position_embeddings"}) {
      config.only(key, "false");
    }
    config.only("normalize_embedding", "true");
    config.only("extra_pos_embeddings", "2");
    text_.longest = config.size("max_position_embeddings", 1024);
    const std::int64_t width = config.size("d_model", 1024);
    Embedding::Options words{text_.vocabulary, width, text_.padding,
                             config.flag("scale_embedding", false) ? std::sqrt(width) : 1};

    const auto body = add<Block>("model");
    const auto shared = body->add<Embedding>("shared", words);
    if (config.flag("tie_word_embeddings", true)) words.tied_to = shared.get();
    encoder_ = body->add<Stack>("encoder", config, "encoder", words, text_.longest);
    decoder_ = body->add<Stack>("decoder", config, "decoder", words, text_.longest);
    head_ = add<Linear>(
        "lm_head",
        Linear::Options{
            .in = width, .out = text_.vocabulary, .bias = false, .tied_to = words.tied_to});
    logits_bias_ = register_buffer("final_logits_bias", at::zeros({1, text_.vocabulary}));
    initialise(config.number("init_std", 0.02));
  }

  Output forward(const NamedTensors& inputs) override {
    const Tensor hidden = encode_and_decode(encoder_, decoder_, inputs, start_, text_.padding);
    const Tensor logits = call(head_, hidden) + logits_bias_;
    return {cross_entropy(logits, input(inputs, "labels")), logits};
  }

  [[nodiscard]] NamedTensors batch(std::uint64_t seed) const override {
    return text_.batch(seed, /*separate_labels=*/true);
  }

  [[nodiscard]] std::vector<std::string> names_for(const std::string& stored) const override {
    if (stored.ends_with("coder.version")) return {};
    return Model::names_for(stored);
  }

 private:
  Text text_;
  std::optional<std::int64_t> start_;
  Child<Stack> encoder_, decoder_;
  Child<Linear> head_;
  Tensor logits_bias_;
};

}  // namespace gradparity::zoo::bart
