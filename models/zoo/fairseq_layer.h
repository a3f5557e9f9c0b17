#pragma once

#include "zoo/attention.h"

namespace gradparity::zoo {

/// The layer that OPT and BART both inherit from fairseq.
class FairseqLayer : public Layer {
 public:
  struct Options {
    std::int64_t width = 0;
    std::int64_t inner = 0;
    std::int64_t heads = 0;
    Activation::Function activation = nullptr;
    double dropout = 0;
    double attention_dropout = 0;
    double activation_dropout = 0;
    bool bias = true;
    bool affine_norm = true;
    bool norm_first = false;
    bool cross_attention = false;
  };

  static constexpr double epsilon = 1e-5;
  /// Learned positions start at this row of their table.
  static constexpr std::int64_t first_position = 2;

  explicit FairseqLayer(const Options& options) : options_(options) {
    const auto norm = [&](const char* name) {
      return add<LayerNorm>(name, options.width, epsilon, options.affine_norm);
    };
    Attention::Options attention{
        .names = {"q_proj", "k_proj", "v_proj", "out_proj"},
        .width = options.width,
        .query_heads = options.heads,
        .key_heads = options.heads,
        .heads = Heads::scaled(options.width / options.heads, options.attention_dropout),
        .bias = options.bias,
        .output_bias = options.bias};
    attention_ = add<Attention>("self_attn", attention);
    attention_norm_ = norm("self_attn_layer_norm");
    if (options.cross_attention) {
      attention.cross = true;
      cross_ = add<Attention>("encoder_attn", attention);
      cross_norm_ = norm("encoder_attn_layer_norm");
    }
    up_ = add<Linear>("fc1", Linear::Options{options.width, options.inner, options.bias});
    activation_ = add<Activation>("activation_fn", options.activation);
    down_ = add<Linear>("fc2", Linear::Options{options.inner, options.width, options.bias});
    mlp_norm_ = norm("final_layer_norm");
  }

  Tensor forward(const Tensor& hidden, const Context& context) override {
    Tensor x = hidden;
    const auto residual = [&](const Child<LayerNorm>& norm, const auto& branch) {
      x = x + dropout(branch(options_.norm_first ? call(norm, x) : x), options_.dropout);
      if (!options_.norm_first) x = call(norm, x);
    };
    residual(attention_norm_, [&](const Tensor& in) { return call(attention_, in, context); });
    if (cross_) residual(cross_norm_, [&](const Tensor& in) { return call(cross_, in, context); });
    residual(mlp_norm_, [&](const Tensor& in) {
      return call(down_, dropout(call(activation_, call(up_, in)), options_.activation_dropout));
    });
    return x;
  }

 private:
  Options options_;
  Child<Attention> attention_, cross_;
  Child<LayerNorm> attention_norm_, cross_norm_, mlp_norm_;
  Child<Linear> up_, down_;
  Child<Activation> activation_;
};

}  // namespace gradparity::zoo
