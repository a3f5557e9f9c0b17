// A small language model, ported from tiny_lm.py, that checkpoints its blocks.

#include <gradparity/subject.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <optional>

namespace {

namespace nn = torch::nn;
using gradparity::call;  // module->forward(...), in a way that lets a finding name the module.
using gradparity::Tensors;

constexpr int64_t kVocabulary = 50;
constexpr int64_t kWidth = 16;

struct Block : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor inner = torch::gelu(call(up, call(norm, x)));
    return x + torch::dropout(call(down, inner), 0.1, is_training());
  }

  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(4 * kWidth, kWidth));
};

struct TinyLm : nn::Module {
  TinyLm() {
    for (int i = 0; i < 3; ++i) blocks->push_back(std::make_shared<Block>());
  }

  torch::Tensor forward(const torch::Tensor& ids) {
    torch::Tensor hidden = call(embed, ids);
    for (const auto& module : *blocks) {
      const auto run = [block = module->as<Block>()](const Tensors& in) {
        return Tensors{call(block, in[0])};
      };
      // With frozen embeddings, a reentrant region would give its parameters no gradients.
      if (flavour == gradparity::Flavour::reentrant) hidden.requires_grad_();
      hidden = (flavour ? gradparity::checkpoint(run, {hidden}, {*flavour}) : run({hidden}))[0];
    }
    return call(head, hidden);
  }

  std::optional<gradparity::Flavour> flavour;
  nn::Embedding embed = register_module("embed", nn::Embedding(kVocabulary, kWidth));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
  nn::Linear head = register_module("head", nn::Linear(kWidth, kVocabulary));
};

}  // namespace

GRADPARITY_SUBJECT(tiny_lm) {
  const auto model = std::make_shared<TinyLm>();
  gradparity::Subject subject;
  subject.model = model;
  subject.batch = [](int) {
    return gradparity::Batch{{"ids", torch::randint(kVocabulary, {4, 12}, torch::kLong)}};
  };
  subject.forward = [model](const gradparity::Batch& batch) {
    return model->forward(batch.at("ids"));
  };
  subject.enable_checkpointing = [model](gradparity::Flavour flavour) { model->flavour = flavour; };
  return subject;
}
