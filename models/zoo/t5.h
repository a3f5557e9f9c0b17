#pragma once

#include "zoo/attention.h"
#include "zoo/model.h"

namespace gradparity::zoo::t5 {

struct Options {
  explicit Options(Config& config)
      : epsilon(config.number("layer_norm_epsilon", 1e-6)),
        dropout(config.probability("dropout_rate", 0.1)),
        buckets(config.size("relative_attention_num_buckets", 32)),
        max_distance(config.size("relative_attention_max_distance", 128)) {
    if (buckets < 4 || max_distance <= buckets / 2) {
      config.refuse("relative_attention_num_buckets",
                    "but must be at least 4, and less than twice relative_attention_max_distance");
    }
    const std::int64_t width = config.size("d_model", 512);
    const std::int64_t heads = config.size("num_heads", 8);
    attention = {.names = {"q", "k", "v", "o"},
                 .width = width,
                 .query_heads = heads,
                 .key_heads = heads,
                 .heads = {.width = config.size("d_kv", 64), .scale = 1, .dropout = dropout},
                 .bias = false,
                 .output_bias = false};

    // Two more options are derived from feed_forward_proj, unless the config sets them.
    std::string name = config.text("feed_forward_proj", "relu");
    const bool gated = name.starts_with("gated-");
    if (gated) name = name == "gated-gelu" ? "gelu_new" : name.substr(name.find('-') + 1);
    const char* key = config.contains("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj";
    mlp = {.names = config.flag("is_gated_act", gated) ? Mlp::Names{"wi_1", "act", "wo", "wi_0"}
                                                       : Mlp::Names{"wi", "act", "wo"},
           .width = width,
           .inner = config.size("d_ff", 2048),
           .activation = Activation::named(config.text("dense_act_fn", name), config, key),
           .bias = false,
           .inner_dropout = dropout};
  }

  double epsilon;
  double dropout;
  std::int64_t buckets;
  std::int64_t max_distance;
  Attention::Options attention;
  Mlp::Options mlp;
};

/// x + dropout(branch(norm(x)))
template <class Branch>
class Residual : public Block {
 public:
  Residual(const char* name, const typename Branch::Options& branch_options, const Options& options)
      : branch(add<Branch>(name, branch_options)),
        norm_(add<RmsNorm>("layer_norm", options.mlp.width, options.epsilon)),
        dropout_(options.dropout) {}

  template <class... Rest>
  Tensor forward(const Tensor& x, const Rest&... rest) {
    return x + dropout(call(branch, call(norm_, x), rest...), dropout_);
  }

  Child<Branch> branch;

 private:
  Child<RmsNorm> norm_;
  double dropout_;
};

class StackLayer : public Layer {
 public:
  StackLayer(const Options& options, bool decoder) {
    const auto parts = add<Block>("layer");
    attention = parts->add<Residual<Attention>>("0", "SelfAttention", options.attention, options);
    if (decoder) {
      Attention::Options cross = options.attention;
      cross.cross = true;
      cross_ = parts->add<Residual<Attention>>("1", "EncDecAttention", cross, options);
    }
    mlp_ = parts->add<Residual<Mlp>>(decoder ? "2" : "1", "DenseReluDense", options.mlp, options);
  }

  Tensor forward(const Tensor& hidden, const Context& context) override {
    const Tensor mixed = call(attention, hidden, context);
    return call(mlp_, cross_ ? call(cross_, mixed, context) : mixed);
  }

  Child<Residual<Attention>> attention;

 private:
  Child<Residual<Attention>> cross_;
  Child<Residual<Mlp>> mlp_;
};

/// The encoder or the decoder.
class Stack : public Block {
 public:
  Stack(const Options& options, bool decoder, std::int64_t depth, const Embedding::Options& words)
      : options_(options),
        decoder_(decoder),
        tokens_(add<Embedding>("embed_tokens", words)),
        layers_(add<Layers>("block")),
        norm_(add<RmsNorm>("final_layer_norm", words.width, options.epsilon)) {
    // The first layer owns the table of position biases, and all layers use it.
    const auto owner = layers_->append<StackLayer>(options, decoder)->attention->branch;
    position_bias_ =
        owner->add<Embedding>("relative_attention_bias",
                              Embedding::Options{options.buckets, options.attention.query_heads});
    for (; depth > 1; --depth) layers_->append<StackLayer>(options, decoder);
  }

  Tensor forward(const Tensor& ids, const Tensor& mask, Context context) {
    const Tensor hidden = dropout(call(tokens_, ids), options_.dropout);
    context.bias = call(position_bias_, buckets(positions(ids))).permute({2, 0, 1});
    if (const Tensor masked = mask_bias(hidden, mask, /*causal=*/decoder_); masked.defined()) {
      context.bias = context.bias + masked;
    }
    return dropout(call(norm_, call(layers_, hidden, context)), options_.dropout);
  }

 private:
  // A bucket for each pair of query and key: one each for near keys, and ever wider ones beyond.
  [[nodiscard]] Tensor buckets(const Tensor& position) const {
    const Tensor offset = position.unsqueeze(0) - position.unsqueeze(1);
    const Tensor distance = decoder_ ? (-offset).clamp_min(0) : offset.abs();
    const std::int64_t count = decoder_ ? options_.buckets : options_.buckets / 2;
    const std::int64_t exact = count / 2;
    // Always float32, as in transformers: another dtype could move the bucket boundaries.
    const Tensor ratio = distance.clamp_min(exact).to(at::kFloat) / exact;
    const double range = std::log(static_cast<double>(options_.max_distance) / exact);
    const Tensor far = (ratio.log() / range * (count - exact)).to(at::kLong) + exact;
    const Tensor bucket = at::where(distance < exact, distance, far.clamp_max(count - 1));
    return decoder_ ? bucket : bucket + offset.gt(0) * count;
  }

  Options options_;
  bool decoder_;
  Child<Embedding> tokens_;
  Child<Layers> layers_;
  Child<RmsNorm> norm_;
  Child<Embedding> position_bias_;
};

class ForConditionalGeneration : public Model {
 public:
  static constexpr const char* small = R"({
    "vocab_size": 128, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4,
    "decoder_start_token_id": 0})";

  explicit ForConditionalGeneration(Config& config)
      : text_(Text::read(config, 32128, 0)),
        start_(config.token("decoder_start_token_id", std::nullopt, text_.vocabulary)) {
    config.inert({"n_positions", "classifier_dropout"});
    const Options options(config);
    const std::int64_t width = options.mlp.width;
    // transformers builds T5 tied whatever this option says, and unties it for a checkpoint.
    const bool tied = config.flag("tie_word_embeddings", true);
    output_scale_ = config.flag("scale_decoder_outputs", tied) ? 1 / std::sqrt(width) : 1;

    Embedding::Options words{text_.vocabulary, width};
    words.tied_to = add<Embedding>("shared", words).get();
    const std::int64_t depth = config.size("num_layers", 6);
    encoder_ = add<Stack>("encoder", options, false, depth, words);
    decoder_ =
        add<Stack>("decoder", options, true, config.size("num_decoder_layers", depth), words);
    head_ = add<Linear>(
        "lm_head",
        Linear::Options{
            .in = width, .out = text_.vocabulary, .bias = false, .tied_to = words.tied_to});

    const std::int64_t head_width = options.attention.heads.width;
    initialise([&](const std::string& name) {
      std::int64_t fan_in = width;
      if (name == "shared.weight") fan_in = 1;
      if (name.ends_with(".q.weight")) fan_in = width * head_width;  // T5 does not scale scores.
      if (name.ends_with(".o.weight")) fan_in = options.attention.query_heads * head_width;
      if (name.ends_with(".wo.weight")) fan_in = options.mlp.inner;
      return 1 / std::sqrt(fan_in);
    });
    const double factor = config.number("initializer_factor", 1);
    for (const Tensor& parameter : parameters()) parameter.detach().mul_(factor);
  }

  Output forward(const NamedTensors& inputs) override {
    const Tensor hidden = encode_and_decode(encoder_, decoder_, inputs, start_, text_.padding);
    const Tensor logits = call(head_, hidden * output_scale_);
    return {cross_entropy(logits, input(inputs, "labels")), logits};
  }

  [[nodiscard]] NamedTensors batch(std::uint64_t seed) const override {
    return text_.batch(seed, /*separate_labels=*/true);
  }

  [[nodiscard]] std::vector<std::string> names_for(const std::string& stored) const override {
    if (stored.ends_with("EncDecAttention.relative_attention_bias.weight")) return {};
    return {stored};
  }

 private:
  Text text_;
  std::optional<std::int64_t> start_;
  double output_scale_ = 1;
  Child<Stack> encoder_, decoder_;
  Child<Linear> head_;
};

}  // namespace gradparity::zoo::t5
