#pragma once

#include <gradparity/subject.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <optional>

namespace subjects {

namespace nn = torch::nn;
using gradparity::Flavour;
using gradparity::Tensors;
using torch::Tensor;

/// Its layers are called directly, as in a model that was written without gradparity::call.
struct Block : nn::Module {
  Tensor forward(const Tensor& x) { return down(torch::gelu(up(before(x)))); }

  std::function<Tensor(const Tensor&)> before = [](const Tensor& x) { return x; };
  nn::Linear up = register_module("up", nn::Linear(16, 64));
  nn::Linear down = register_module("down", nn::Linear(64, 16));
};

/// A stem and three blocks. Each subject changes one thing about it.
struct Net : nn::Module {
  Net() {
    for (int i = 0; i < 3; ++i) blocks->push_back(std::make_shared<Block>());
  }

  Block& block(int index) { return *blocks->ptr(index)->as<Block>(); }

  Tensor run(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) const {
    if (!options) return function(x);
    const auto region = [function](const Tensors& in) { return Tensors{function(in[0])}; };
    return gradparity::checkpoint(region, {x}, *options)[0];
  }

  Tensor run(int index, const Tensor& x) {
    return run([one = &block(index)](const Tensor& in) { return gradparity::call(one, in); }, x);
  }

  Tensor stack(Tensor hidden) {
    for (int i = 0; i < 3; ++i) hidden = hidden + run(i, hidden);
    return hidden;
  }

  std::optional<gradparity::CheckpointOptions> options;
  nn::Linear stem = register_module("stem", nn::Linear(8, 16));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
};

using Body = std::function<Tensor(Net&, const Tensor&)>;

/// The loss is the mean square of what `body` gives.
inline gradparity::Subject subject_of(
    const std::shared_ptr<Net>& net = std::make_shared<Net>(),
    const Body& body = [](Net& self, const Tensor& x) { return self.stack(self.stem(x)); }) {
  return {
      .model = net,
      .batch = [](int) { return gradparity::Batch{{"x", torch::randn({8, 12, 8})}}; },
      .forward =
          [=](const gradparity::Batch& batch) { return body(*net, batch.at("x")).square().mean(); },
      .enable_checkpointing = [net](Flavour flavour) { net->options = {flavour}; }};
}

inline gradparity::Subject subject_of(const Body& body) {
  return subject_of(std::make_shared<Net>(), body);
}

}  // namespace subjects
