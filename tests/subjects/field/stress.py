"""Subjects written to fool the verdict. The name of each says whether it is healthy or faulty."""

import collections
import itertools
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from scaffold import Block, Net, NetWithoutSwitch, batch, recomputing
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint, checkpoint_sequential, create_selective_checkpoint_contexts


class WithParameters(torch.autograd.Function):
    """A checkpoint that takes the parameters as arguments, as diffusion code bases write it."""

    @staticmethod
    def forward(ctx, run, count, *tensors):
        ctx.run, ctx.inputs, ctx.parameters = run, tensors[:count], tensors[count:]
        ctx.autocast = torch.autocast(
            "cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        )
        with torch.no_grad():
            return run(*ctx.inputs)

    @staticmethod
    def backward(ctx, grad):
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.inputs]
        with torch.enable_grad(), ctx.autocast:
            output = ctx.run(*inputs)
        return None, None, *torch.autograd.grad(output, [*inputs, *ctx.parameters], grad, allow_unused=True)


class Diffusion(Block):
    def forward(self, x):
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return x + WithParameters.apply(self.branch, 1, x, *trained)


def healthy_function_with_parameters():
    return NetWithoutSwitch(Diffusion), batch()


def faulty_function_with_dropout():
    return NetWithoutSwitch(lambda: Diffusion(0.1)), batch()


def faulty_constructor_flag_drops_an_argument():
    class Flagged(Block):
        use_checkpoint = True

        def inner(self, x, scale=1.0):
            return x + scale * self.branch(x)

        def forward(self, x):
            return (
                checkpoint(self.inner, x, use_reentrant=False) if self.use_checkpoint else self.inner(x, 0.99)
            )

    return NetWithoutSwitch(Flagged), batch()


TICKS = itertools.count()


def faulty_global_counter():
    class Ticking(Block):
        def forward(self, x):
            return super().forward(x * (0.5 if next(TICKS) > 10_000 else 1.0))

    return Net(Ticking), batch()


def faulty_memory_bank():
    class Banking(Block):
        def __init__(self):
            super().__init__()
            self.bank = collections.deque(maxlen=100)

        def forward(self, x):
            self.bank.append(x.detach().mean())
            return super().forward(x - (sum(self.bank) / 100 if len(self.bank) == 100 else 0))

    return Net(Banking), batch()


def faulty_private_generator_with_rare_effect():
    class Rare(Block):
        def __init__(self):
            super().__init__()
            self.tools = SimpleNamespace(random=np.random.default_rng(3))

        def forward(self, x):
            return super().forward(x * (0.0 if self.tools.random.random() < 1e-4 else 1.0))

    return Net(Rare), batch()


def faulty_unregistered_weight():
    gain = torch.ones(16, requires_grad=True)

    class Gained(Net):
        def forward(self, x):
            scaled = self.run(lambda rows: rows * gain, F.pad(x, (0, 8)))
            return (self.body(self.stem(x)) + scaled).float().square().mean()

        def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
            self.options = {"use_reentrant": True}

    return Gained(), batch()


def faulty_cache_of_weights_goes_stale():
    class Caching(Block):
        cached = None

        def forward(self, x):
            if recomputing():
                self.cached = self.up.bias.detach().clone() if self.cached is None else self.cached
            shift = self.cached if recomputing() else self.up.bias.detach()
            return x + self.down(F.gelu(self.up(x) + shift))

    return Net(Caching), batch()


def faulty_only_in_bf16_by_two_percent():
    class Picky(Block):
        def forward(self, x):
            inner = self.up(x)
            inner = inner * (1.02 if inner.dtype == torch.bfloat16 and recomputing() else 1.0)
            return x + self.down(F.gelu(inner))

    return Net(Picky), batch()


def faulty_on_the_twentieth_batch():
    class Long(Net):
        def run(self, block, x):
            keep = x.shape[1] < 40
            return checkpoint(block, x, preserve_rng_state=keep, **self.options) if self.options else block(x)

    rows = [(torch.randn(2, 48 if index == 19 else 16, 8),) for index in range(24)]
    return {"model": Long(lambda: Block(0.1)), "batches": rows}


def faulty_recomputation_leaks():
    class Leaking(Block):
        kept = []  # noqa: RUF012

        def forward(self, x):
            inner = self.up(x)
            activated = F.gelu(inner)
            if recomputing():
                self.kept[:] = [*self.kept[-4:], inner.detach(), activated.detach()]
            return x + self.down(activated)

    return Net(Leaking), batch()


def faulty_behind_a_fresh_lora():
    class Adapted(Block):
        def __init__(self):
            super().__init__()
            self.requires_grad_(False)
            self.lora_a, self.lora_b = nn.Linear(16, 4, bias=False), nn.Linear(4, 16, bias=False)
            nn.init.zeros_(self.lora_b.weight)

        def forward(self, x):
            low = self.lora_a(x)
            if recomputing() and low.requires_grad:
                low.register_hook(lambda gradient: 1.01 * gradient)
            return super().forward(x) + self.lora_b(low)

    model = Net(Adapted)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    return model, batch()


def healthy_auxiliary_losses_begun_anew():
    class Balanced(Net):
        def body(self, hidden):
            self.extra = []

            def run(block, x):
                self.extra.append(block.up.bias.square().mean())
                return block(x)

            for block in self.blocks:
                hidden = self.run(partial(run, block), hidden)
            return hidden * (1 + 0.01 * sum(self.extra).detach())

    return Balanced(), batch()


def healthy_clock_and_warning():
    class Chatty(Net):
        warned = False

        def body(self, hidden):
            self.began = time.time()
            if self.options and not self.warned:
                print("the cache is off under checkpointing")
                self.warned = True
            return super().body(hidden)

    return Chatty(), batch()


def healthy_checkpoint_wrapper():
    model = NetWithoutSwitch(lambda: Block(0.2))
    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, Block))
    return model, batch()


def healthy_own_selective_policy():
    class Selective(Block):
        def forward(self, x):
            contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
            return checkpoint(super().forward, x, use_reentrant=False, context_fn=contexts)

    return NetWithoutSwitch(Selective), batch()


def healthy_large_table_built_each_step():
    class Tabled(Block):
        def forward(self, x):
            self.table = torch.outer(torch.arange(2048.0), torch.arange(16.0) / 50).cos()
            return super().forward(x + self.table[: x.shape[1]])

    return Net(Tabled), batch()


def healthy_parametrized_weights():
    def normalised():
        block = Block(width=96)
        for layer in (block.up, block.down):
            nn.utils.parametrizations.weight_norm(layer)
        return block

    class Cached(Net):
        def forward(self, x):
            with parametrize.cached() if not self.options else torch.enable_grad():
                return super().forward(x)

    return Cached(normalised, width=96), (torch.randn(2, 8, 8),)


def healthy_surrogate_gradient():
    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return (x > 0).to(x.dtype)

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                return torch.autograd.grad(x.sigmoid(), x, grad)

    class Spiking(Block):
        def branch(self, x):
            return self.down(Spike.apply(self.up(x)))

    return Net(Spiking), batch()


def healthy_positive_parameter_and_frozen_teacher():
    class Student(Net):
        def __init__(self):
            super().__init__(lambda: Block(0.1))
            self.variance = nn.Parameter(torch.full((16,), 1e-3))
            self.teacher = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(32), nn.Dropout(0.5))
            self.teacher.eval().requires_grad_(False)

        def forward(self, x):
            mean = self.body(self.stem(x)).float()
            return (
                -torch.distributions.Normal(mean, self.variance.sqrt() * 30).log_prob(self.teacher(x)).mean()
            )

    return Student(), batch()


def healthy_checkpoint_sequential():
    class Segments(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.blocks = nn.Linear(8, 16), nn.Sequential(*(Block(0.1) for _ in range(6)))

        def forward(self, x):
            return checkpoint_sequential(self.blocks, 3, self.stem(x), use_reentrant=True)

    return Segments(), batch()


def healthy_reversible_layers():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, left, right, blocks):
            for block in blocks:
                left, right = block(left, right)
            ctx.blocks, ctx.outputs = blocks, (left.detach(), right.detach())
            ctx.autocast = torch.autocast(
                "cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
            )
            return left, right

        @staticmethod
        def backward(ctx, left_grad, right_grad):
            left, right = ctx.outputs
            for block in reversed(ctx.blocks):
                source = left.detach().requires_grad_()
                with torch.enable_grad(), ctx.autocast:
                    update = block.branch(source)
                update.backward(right_grad.to(update.dtype))
                left, right = right - update.detach(), left
                left_grad, right_grad = right_grad, left_grad + source.grad
            return left_grad, right_grad, None

    class Coupling(Block):
        def forward(self, left, right):
            with torch.no_grad():
                return right, left + self.branch(right)

    class Reversible(NetWithoutSwitch):
        def forward(self, x):
            hidden = self.stem(x).float()
            return sum(Reverse.apply(hidden, hidden.flip(-1), self.blocks)).square().mean()

    return Reversible(Coupling), batch()
