#pragma once

// The modules that the zoo's models are built from.

#include <gradparity/call.h>
#include <gradparity/checkpoint.h>
#include <torch/nn/module.h>

#include <memory>
#include <optional>
#include <string>

#include "zoo/config.h"

namespace gradparity::zoo {

using at::Tensor;
template <class Module>
using Child = std::shared_ptr<Module>;

class Block : public torch::nn::Module {
 public:
  /// Makes and registers a child.
  template <class Module, class... Arguments>
  Child<Module> add(const std::string& name, Arguments&&... arguments) {
    return register_module(name, std::make_shared<Module>(std::forward<Arguments>(arguments)...));
  }

 protected:
  [[nodiscard]] Tensor dropout(const Tensor& x, double probability) const {
    return at::dropout(x, probability, is_training());
  }
};

/// A module whose weight may be tied to another's. As in Python's named_parameters(), a tied
/// weight is listed only by the module that owns it.
class Weighted : public Block {
 public:
  [[nodiscard]] const Tensor& weight() const { return weight_; }
  [[nodiscard]] bool tied() const { return tied_; }
  /// Gives a tied module its own copy of the weight.
  void untie();

 protected:
  /// The weight is uninitialised until Model::initialise().
  Weighted(at::IntArrayRef shape, const Weighted* tied_to);

 private:
  Tensor weight_;
  bool tied_;
};

class Linear : public Weighted {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    bool bias = true;
    /// The weight is [in, out], as in GPT-2.
    bool transposed = false;
    const Weighted* tied_to = nullptr;
  };
  explicit Linear(const Options& options);
  Tensor forward(const Tensor& x);

 private:
  Options options_;
  Tensor bias_;
};

class Embedding : public Weighted {
 public:
  struct Options {
    std::int64_t rows = 0;
    std::int64_t width = 0;
    /// The row that gets no gradient.
    std::optional<std::int64_t> padding;
    double scale = 1;
    const Weighted* tied_to = nullptr;
  };
  explicit Embedding(const Options& options);
  Tensor forward(const Tensor& ids);
  [[nodiscard]] std::optional<std::int64_t> padding() const { return options_.padding; }

 private:
  Options options_;
};

class LayerNorm : public Block {
 public:
  LayerNorm(std::int64_t width, double epsilon, bool affine = true);
  Tensor forward(const Tensor& x);

 private:
  double epsilon_;
  Tensor weight_, bias_;
};

class RmsNorm : public Block {
 public:
  RmsNorm(std::int64_t width, double epsilon);
  Tensor forward(const Tensor& x);

 private:
  double epsilon_;
  Tensor weight_;
};

class Activation : public Block {
 public:
  using Function = Tensor (*)(const Tensor&);
  /// The function that transformers calls `name`. Refuses the option `key` if there is none.
  static Function named(const std::string& name, const Config& config, const std::string& key);
  static Function read(Config& config, const std::string& key, const std::string& fallback) {
    return named(config.text(key, fallback), config, key);
  }

  explicit Activation(Function function) : function_(function) {}
  Tensor forward(const Tensor& x) { return function_(x); }

 private:
  Function function_;
};

/// down(activation(up(x))), or with a gate down(activation(gate(x)) * up(x)).
class Mlp : public Block {
 public:
  struct Names {
    std::string up, activation, down;
    /// Empty for no gate.
    std::string gate;
  };
  struct Options {
    Names names;
    std::int64_t width = 0;
    std::int64_t inner = 0;
    Activation::Function activation = nullptr;
    bool bias = true;
    bool transposed = false;
    double inner_dropout = 0;
    double output_dropout = 0;
  };
  explicit Mlp(Options options);
  Tensor forward(const Tensor& x);

 private:
  Options options_;
  Child<Linear> gate_, up_, down_;
  Child<Activation> activation_;
};

/// What all layers of a stack read beside the hidden state. Any of it may be undefined.
struct Context {
  /// Added to the scores of self-attention.
  Tensor bias;
  /// The encoder's output, and what is added to the scores of attention to it.
  Tensor memory, memory_bias;
  /// Rotary position embeddings.
  Tensor cos, sin;

  [[nodiscard]] Tensors tensors() const { return {bias, memory, memory_bias, cos, sin}; }
};

class Layer : public Block {
 public:
  virtual Tensor forward(const Tensor& hidden, const Context& context) = 0;
};

/// Runs its layers in turn. In training, each is a region if checkpointing is on.
class Layers : public Block {
 public:
  template <class Kind, class... Arguments>
  Child<Kind> append(Arguments&&... arguments) {
    auto layer = add<Kind>(std::to_string(layers_.size()), std::forward<Arguments>(arguments)...);
    layers_.push_back(layer);
    return layer;
  }
  Tensor forward(Tensor hidden, const Context& context);

  std::optional<Flavour> checkpointing;

 private:
  std::vector<Child<Layer>> layers_;
};

/// Widens 16-bit floats to float32, and leaves float32 and float64 as they are.
inline Tensor at_least_float32(const Tensor& x) {
  return x.to(at::promote_types(x.scalar_type(), at::kFloat));
}

}  // namespace gradparity::zoo
