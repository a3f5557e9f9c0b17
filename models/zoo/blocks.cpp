#include "zoo/blocks.h"

#include <map>

namespace gradparity::zoo {

Weighted::Weighted(at::IntArrayRef shape, const Weighted* tied_to) : tied_(tied_to != nullptr) {
  weight_ = tied_ ? tied_to->weight() : register_parameter("weight", at::empty(shape));
}

void Weighted::untie() {
  if (!std::exchange(tied_, false)) return;
  weight_ = register_parameter("weight", weight_.detach().clone(), weight_.requires_grad());
}

Linear::Linear(const Options& options)
    : Weighted({options.transposed ? options.in : options.out,
                options.transposed ? options.out : options.in},
               options.tied_to),
      options_(options) {
  if (options.bias) bias_ = register_parameter("bias", at::zeros({options.out}));
}

Tensor Linear::forward(const Tensor& x) {
  return at::linear(x, options_.transposed ? weight().t() : weight(), bias_);
}

Embedding::Embedding(const Options& options)
    : Weighted({options.rows, options.width}, options.tied_to), options_(options) {}

Tensor Embedding::forward(const Tensor& ids) {
  Tensor rows = at::embedding(weight(), ids, options_.padding.value_or(-1));
  return options_.scale == 1 ? rows : rows * options_.scale;
}

LayerNorm::LayerNorm(std::int64_t width, double epsilon, bool affine) : epsilon_(epsilon) {
  if (!affine) return;
  weight_ = register_parameter("weight", at::ones({width}));
  bias_ = register_parameter("bias", at::zeros({width}));
}

Tensor LayerNorm::forward(const Tensor& x) {
  return at::layer_norm(x, {x.size(-1)}, weight_, bias_, epsilon_);
}

RmsNorm::RmsNorm(std::int64_t width, double epsilon)
    : epsilon_(epsilon), weight_(register_parameter("weight", at::ones({width}))) {}

Tensor RmsNorm::forward(const Tensor& x) {
  const Tensor wide = at_least_float32(x);
  const Tensor normal = wide * at::rsqrt(wide.pow(2).mean(-1, /*keepdim=*/true) + epsilon_);
  return weight_ * normal.to(x.scalar_type());
}

Activation::Function Activation::named(const std::string& name, const Config& config,
                                       const std::string& key) {
  constexpr Function gelu_tanh = [](const Tensor& x) { return at::gelu(x, "tanh"); };
  static const std::map<std::string, Function> functions{
      {"gelu", [](const Tensor& x) { return at::gelu(x); }},
      {"gelu_new", gelu_tanh},
      {"gelu_pytorch_tanh", gelu_tanh},
      {"quick_gelu", [](const Tensor& x) { return x * at::sigmoid(x * 1.702); }},
      {"relu", at::relu},
      {"silu", at::silu},
      {"swish", at::silu},
      {"tanh", at::tanh},
  };
  const auto found = functions.find(name);
  if (found == functions.end()) config.refuse(key, "which the native model does not implement");
  return found->second;
}

Mlp::Mlp(Options options) : options_(std::move(options)) {
  const Names& names = options_.names;
  const Linear::Options widen{options_.width, options_.inner, options_.bias, options_.transposed};
  Linear::Options narrow = widen;
  std::swap(narrow.in, narrow.out);
  if (!names.gate.empty()) gate_ = add<Linear>(names.gate, widen);
  up_ = add<Linear>(names.up, widen);
  down_ = add<Linear>(names.down, narrow);
  activation_ = add<Activation>(names.activation, options_.activation);
}

Tensor Mlp::forward(const Tensor& x) {
  Tensor inner = call(activation_, call(gate_ ? gate_ : up_, x));
  if (gate_) inner = inner * call(up_, x);
  return dropout(call(down_, dropout(inner, options_.inner_dropout)), options_.output_dropout);
}

Tensor Layers::forward(Tensor hidden, const Context& context) {
  for (const Child<Layer>& layer : layers_) {
    if (!checkpointing || !is_training()) {
      hidden = call(layer, hidden, context);
      continue;
    }
    // Above frozen embeddings, a reentrant region would give its parameters no gradients.
    if (checkpointing == Flavour::reentrant && !hidden.requires_grad()) {
      hidden = hidden.detach().set_requires_grad(true);
    }
    // Pass the context as inputs: a reentrant region returns gradients only for its inputs.
    Tensors inputs = context.tensors();
    inputs.insert(inputs.begin(), hidden);
    const auto region = [layer](const Tensors& in) {
      return Tensors{call(layer, in[0], Context{in[1], in[2], in[3], in[4], in[5]})};
    };
    hidden = checkpoint(region, std::move(inputs), {*checkpointing}).front();
  }
  return hidden;
}

}  // namespace gradparity::zoo
