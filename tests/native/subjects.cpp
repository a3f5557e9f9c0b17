// Those that share a name with a file in tests/subjects have the same fault as it.

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <csignal>

#include "net.h"

using namespace subjects;

namespace {

std::shared_ptr<Net> with_dropout() {
  auto net = std::make_shared<Net>();
  net->block(1).before = [self = net.get()](const Tensor& x) {
    return torch::dropout(x, 0.2, self->is_training());
  };
  return net;
}

/// A checkpoint as LibTorch's users write it, which restores neither random state nor autocast.
struct Homemade : torch::autograd::Function<Homemade> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x, Block* block) {
    context->save_for_backward({x});
    context->saved_data["block"] = reinterpret_cast<int64_t>(block);
    return block->forward(x);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const torch::AutoGradMode recording(true);
    const Tensor x = context->get_saved_variables()[0].detach().requires_grad_();
    reinterpret_cast<Block*>(context->saved_data["block"].toInt())
        ->forward(x)
        .backward(gradients[0]);
    return {x.grad(), Tensor()};
  }
};

Tensor homemade(Net& self, const Tensor& x) {
  Tensor hidden = self.stem(x);
  for (int i = 0; i < 3; ++i) {
    hidden = hidden + (self.options ? Homemade::apply(hidden, &self.block(i))
                                    : self.block(i).forward(hidden));
  }
  return hidden;
}

}  // namespace

GRADPARITY_SUBJECT(healthy_dropout) { return subject_of(with_dropout()); }

GRADPARITY_SUBJECT(frozen_inputs) {
  const auto net = std::make_shared<Net>();
  for (const Tensor& weight : net->stem->parameters()) weight.set_requires_grad(false);
  nn::Linear head = net->register_module("head", nn::Linear(16, 4));
  return subject_of(
      net, [head](Net& self, const Tensor& x) mutable { return head(self.stack(self.stem(x))); });
}

GRADPARITY_SUBJECT(batchnorm_updated_twice) {
  const auto net = std::make_shared<Net>();
  nn::BatchNorm1d norm = net->block(1).register_module("norm", nn::BatchNorm1d(16));
  net->block(1).before = [norm](const Tensor& x) mutable { return norm(x.mT()).mT(); };
  return subject_of(net);
}

GRADPARITY_SUBJECT(rng_state_not_preserved) {
  const auto net = with_dropout();
  gradparity::Subject subject = subject_of(net);
  subject.enable_checkpointing = [net](Flavour flavour) {
    net->options = {.flavour = flavour, .preserve_random_state = false};
  };
  return subject;
}

GRADPARITY_SUBJECT(python_random_in_block) {
  static std::mt19937 engine;
  const auto net = std::make_shared<Net>();
  net->block(1).before = [](const Tensor& x) {
    return x * std::uniform_real_distribution(0.5, 1.5)(engine);
  };
  gradparity::Subject subject = subject_of(net);
  subject.watch("blocks.1.engine", engine);
  return subject;
}

GRADPARITY_SUBJECT(warmup_counter_second_step) {
  static int calls = 0;
  const auto net = std::make_shared<Net>();
  net->block(1).before = [](const Tensor& x) {
    ++calls;
    return x;
  };
  gradparity::Subject subject = subject_of(net, [](Net& self, const Tensor& x) {
    const double gain = (calls + 1) / 100.0;
    Tensor hidden = self.stem(x);
    for (int i = 0; i < 3; ++i) hidden = hidden + gain * self.run(i, hidden);
    return hidden;
  });
  subject.watch("blocks.1.calls", calls);
  return subject;
}

GRADPARITY_SUBJECT(flag_never_used) {
  gradparity::Subject subject = subject_of();
  subject.enable_checkpointing = [](Flavour) {};
  return subject;
}

GRADPARITY_SUBJECT(flavour_hardcoded) {
  const auto net = std::make_shared<Net>();
  gradparity::Subject subject = subject_of(net);
  subject.enable_checkpointing = [net](Flavour) { net->options = {Flavour::reentrant}; };
  return subject;
}

GRADPARITY_SUBJECT(inplace_input_edit) {
  const auto net = std::make_shared<Net>();
  net->block(1).before = [](const Tensor& x) { return x.mul_(1.5); };
  return subject_of(net, [](Net& self, const Tensor& x) {
    return self.run(2, self.run(1, self.run(0, self.stem(x))));
  });
}

GRADPARITY_SUBJECT(keyword_tensor_shared) {
  const auto net = std::make_shared<Net>();
  nn::Linear encoder = net->register_module("encoder", nn::Linear(8, 16));
  return subject_of(net, [encoder](Net& self, const Tensor& x) mutable {
    const Tensor memory = encoder(x).tanh();
    Tensor hidden = self.stem(x);
    for (int i = 0; i < 3; ++i) {
      hidden = hidden +
               self.run([&self, i,
                         memory](const Tensor& in) { return self.block(i).forward(in + memory); },
                        hidden);
    }
    return hidden;
  });
}

GRADPARITY_SUBJECT(gradient_penalty_in_forward) {
  return subject_of([](Net& self, const Tensor& x) {
    const Tensor probe = x.slice(0, 0, 1).detach().requires_grad_();
    const Tensor score = self.stack(self.stem(probe)).square().sum();
    const Tensor slope = torch::autograd::grad({score}, {probe}, {}, true, true)[0];
    return self.stack(self.stem(x)) + slope.square().mean();
  });
}

GRADPARITY_SUBJECT(block_used_twice) {
  return subject_of(
      [](Net& self, const Tensor& x) { return self.run(0, self.stack(self.stem(x))); });
}

GRADPARITY_SUBJECT(homemade_forgets_the_generator) { return subject_of(with_dropout(), homemade); }

GRADPARITY_SUBJECT(homemade_forgets_autocast) { return subject_of(homemade); }

// The cast is no fault, but it keeps the sums of the reentrant flavour in float32.
GRADPARITY_SUBJECT(healthy_cast_to_float) {
  return subject_of([](Net& self, const Tensor& x) {
    Tensor hidden = self.stem(x);
    for (int i = 0; i < 3; ++i) {
      hidden = hidden * 0.9 + self.run(
                                  [&self, i](const Tensor& in) {
                                    return self.block(i).forward(in.to(torch::kFloat)) * in.sin() +
                                           in * 0.3;
                                  },
                                  hidden);
    }
    return hidden;
  });
}

GRADPARITY_SUBJECT(dies_in_recomputation) {
  const auto net = std::make_shared<Net>();
  net->block(1).before = [](const Tensor& x) {
    if (torch::autograd::get_current_graph_task_id() != -1) std::raise(SIGSEGV);
    return x;
  };
  return subject_of(net);
}

namespace {

gradparity::Subject built_with_the_switch_on(bool preserve_random_state) {
  const auto net = with_dropout();
  net->options = {.preserve_random_state = preserve_random_state};
  gradparity::Subject subject = subject_of(net);
  subject.disable_checkpointing = [net] { net->options.reset(); };
  return subject;
}

gradparity::Subject always_homemade(const std::shared_ptr<Net>& net) {
  net->options.emplace();
  gradparity::Subject subject = subject_of(net, homemade);
  subject.enable_checkpointing = nullptr;
  return subject;
}

}  // namespace

GRADPARITY_SUBJECT(arrives_on) { return built_with_the_switch_on(true); }

GRADPARITY_SUBJECT(arrives_on_without_random_state) { return built_with_the_switch_on(false); }

GRADPARITY_SUBJECT(arrives_on_for_good) {
  gradparity::Subject subject = built_with_the_switch_on(true);
  subject.disable_checkpointing = nullptr;
  return subject;
}

GRADPARITY_SUBJECT(always_homemade) { return always_homemade(std::make_shared<Net>()); }

GRADPARITY_SUBJECT(always_homemade_with_dropout) { return always_homemade(with_dropout()); }

GRADPARITY_SUBJECT(frozen_batchnorm) {
  const auto net = std::make_shared<Net>();
  nn::BatchNorm1d norm = net->block(1).register_module("norm", nn::BatchNorm1d(16));
  norm->eval();
  net->block(1).before = [norm](const Tensor& x) mutable { return norm(x.mT()).mT(); };
  return subject_of(net);
}

GRADPARITY_SUBJECT(counter_that_no_step_reads) {
  static int calls = 0;
  const auto net = std::make_shared<Net>();
  net->block(1).before = [](const Tensor& x) { return ++calls > 1000 ? 2 * x : x; };
  gradparity::Subject subject = subject_of(net);
  subject.watch("blocks.1.calls", calls);
  return subject;
}

GRADPARITY_SUBJECT(unregistered_weight) {
  const Tensor weight = torch::randn({8, 16}).requires_grad_();
  return subject_of([weight](Net& self, const Tensor& x) {
    return self.stack(self.stem(x)) +
           self.run([weight](const Tensor& in) { return in.matmul(weight); }, x);
  });
}

GRADPARITY_SUBJECT(never_checkpoints) {
  gradparity::Subject subject = subject_of();
  subject.enable_checkpointing = nullptr;
  return subject;
}
