#pragma once

#include <cmath>

#include "zoo/blocks.h"

namespace gradparity::zoo {

/// 0, 1, ... for each position of `sequences`, which is [batch, length, ...].
inline Tensor positions(const Tensor& sequences) {
  return at::arange(sequences.size(1), sequences.options().dtype(at::kLong));
}

/// What to add to attention scores to hide padded keys and, if `causal`, later ones. `keys` is
/// [batch, length, width], and `mask` is [batch, length] with 0 for padding, or undefined.
inline Tensor mask_bias(const Tensor& keys, const Tensor& mask, bool causal) {
  const Tensor position = positions(keys);
  Tensor hidden = causal ? position.unsqueeze(0) > position.unsqueeze(1) : Tensor();
  if (mask.defined()) {
    const Tensor padded = mask.eq(0).view({mask.size(0), 1, 1, -1});
    hidden = causal ? padded.logical_or(hidden) : padded;
  }
  if (!hidden.defined()) return {};
  // Finite, so that a row with every key hidden does not turn into NaN.
  const Tensor lowest = at::full({}, -INFINITY, keys.options()).nan_to_num();
  return at::where(hidden, lowest, at::zeros_like(lowest));
}

struct Heads {
  std::int64_t width = 0;
  double scale = 1;
  double dropout = 0;

  /// Heads with the usual scale.
  static Heads scaled(std::int64_t width, double dropout) {
    return {width, 1 / std::sqrt(width), dropout};
  }
};

/// Attention over tensors of [batch, length, heads * width]. Keys and values may have fewer heads
/// than queries. It is written out because the fused kernels have no double backward, and because
/// which of them runs depends on what requires grad.
inline Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                     const Context& context, const Heads& heads, bool training) {
  const std::int64_t groups = queries.size(-1) / keys.size(-1);
  const auto split = [&](const Tensor& x) {
    return x.unflatten(-1, {-1, heads.width}).transpose(1, 2);
  };
  const auto rotate = [&](const Tensor& x) {
    if (!context.cos.defined()) return x;
    const Tensors halves = x.chunk(2, -1);
    return x * context.cos + at::cat({-halves[1], halves[0]}, -1) * context.sin;
  };
  const auto repeat = [&](const Tensor& x) {
    return groups == 1 ? x : x.repeat_interleave(groups, 1);
  };
  const Tensor query = rotate(split(queries));
  const Tensor key = repeat(rotate(split(keys)));
  const Tensor value = repeat(split(values));

  Tensor scores = at::matmul(query, key.transpose(-1, -2)) * heads.scale;
  if (context.bias.defined()) scores = scores + context.bias;
  const Tensor weights = at_least_float32(scores).softmax(-1).to(value.scalar_type());
  return at::matmul(at::dropout(weights, heads.dropout, training), value)
      .transpose(1, 2)
      .flatten(2);
}

/// Multi-head attention with four projections.
class Attention : public Block {
 public:
  struct Names {
    std::string query, key, value, output;
  };
  struct Options {
    Names names;
    std::int64_t width = 0;
    std::int64_t query_heads = 0;
    std::int64_t key_heads = 0;
    Heads heads;
    bool bias = true;
    bool output_bias = true;
    /// Attends to the context's memory instead of to its own input.
    bool cross = false;
  };

  explicit Attention(const Options& options) : heads_(options.heads), cross_(options.cross) {
    const std::int64_t queries = options.query_heads * heads_.width;
    const Linear::Options keys{options.width, options.key_heads * heads_.width, options.bias};
    query_ =
        add<Linear>(options.names.query, Linear::Options{options.width, queries, options.bias});
    key_ = add<Linear>(options.names.key, keys);
    value_ = add<Linear>(options.names.value, keys);
    output_ = add<Linear>(options.names.output,
                          Linear::Options{queries, options.width, options.output_bias});
  }

  Tensor forward(const Tensor& x, const Context& context) {
    const Tensor& source = cross_ ? context.memory : x;
    const Tensor queries = call(query_, x);
    const Tensor keys = call(key_, source);
    const Tensor values = call(value_, source);
    const Context seen = cross_ ? Context{.bias = context.memory_bias} : context;
    return call(output_, attend(queries, keys, values, seen, heads_, is_training()));
  }

 private:
  Heads heads_;
  bool cross_;
  Child<Linear> query_, key_, value_, output_;
};

}  // namespace gradparity::zoo
