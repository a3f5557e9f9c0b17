#include <torch/csrc/autograd/custom_function.h>

#include "subjects.h"

namespace gradparity::native {
namespace {

struct ScaledLinear : torch::nn::Module {
  [[nodiscard]] at::Tensor forward(const at::Tensor& input) const {
    return at::mm(input * factor, weight);
  }

  at::Tensor weight = register_parameter("weight", at::randn({4, 4}));
  double factor = 1;
};

struct RecomputingFunction : torch::autograd::Function<RecomputingFunction> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            ScaledLinear* block) {
    context->save_for_backward({input});
    context->saved_data["block"] = reinterpret_cast<int64_t>(block);
    return block->forward(input);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const c10::AutoGradMode recording(true);
    const at::Tensor input = context->get_saved_variables()[0].detach().requires_grad_();
    reinterpret_cast<ScaledLinear*>(context->saved_data["block"].toInt())
        ->forward(input)
        .backward(gradients[0]);
    return {input.grad(), at::Tensor()};
  }
};

}  // namespace

Subject self_test_subject() {
  const auto model = std::make_shared<torch::nn::Module>();
  std::vector<std::shared_ptr<ScaledLinear>> blocks;
  for (const char* name : {"0", "1", "2"}) {
    blocks.push_back(model->register_module(name, std::make_shared<ScaledLinear>()));
  }
  const auto forward = [blocks](const Batch& batch) {
    for (const auto& block : blocks) block->factor = 2;
    Tensors hidden{batch.at("input")};
    for (const Flavour flavour : {Flavour::reentrant, Flavour::non_reentrant}) {
      const auto region = [block = blocks[flavour == Flavour::reentrant ? 0 : 1]](
                              const Tensors& inputs) { return Tensors{call(block, inputs[0])}; };
      hidden = checkpoint(region, hidden, {flavour});
    }
    const at::Tensor output = RecomputingFunction::apply(hidden[0], blocks[2].get());
    for (const auto& block : blocks) block->factor = 1;
    return output.sum();
  };
  return {.model = model,
          .batch = [](int) { return Batch{{"input", at::ones({64, 4}).requires_grad_()}}; },
          .forward = forward};
}

}  // namespace gradparity::native
