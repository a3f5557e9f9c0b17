"""Subjects whose flag or state is reached only indirectly, and others near a limit of the verdict."""

import collections
import itertools
import os
from argparse import Namespace
from functools import partial

import torch
from scaffold import Block, Net, NetWithoutSwitch, batch
from torch import nn
from torch.utils.checkpoint import checkpoint


class DropsResidual(NetWithoutSwitch):
    """Its checkpointed branch is not its plain one, so only a control with the flag off shows it."""

    def __init__(self, is_on, **attributes):
        super().__init__(Block)
        self.is_on = is_on
        vars(self).update(attributes)

    def forward(self, x, **options):
        hidden = self.stem(x)
        for block in self.blocks:
            on = self.is_on(self) or options.get("use_checkpoint")
            hidden = checkpoint(block.branch, hidden, use_reentrant=False) if on else block(hidden)
        return hidden.square().mean()


def flagged(is_on, **attributes):
    return DropsResidual(is_on, **attributes), batch()


def flag_in_a_dict():
    return flagged(lambda m: m.config["gradient_checkpointing"], config={"gradient_checkpointing": True})


def flag_in_a_nested_config():
    return flagged(lambda m: m.cfg.train.use_gc, cfg=Namespace(train=Namespace(use_gc=True)))


def flag_in_a_namedtuple():
    return flagged(lambda m: m.cfg.remat, cfg=collections.namedtuple("Config", "remat")(True))


def flag_for_each_layer():
    return flagged(lambda m: m.use_checkpoint[2], use_checkpoint=[True] * 3)


def flag_that_is_a_word():
    return flagged(lambda m: m.checkpoint_mode != "none", checkpoint_mode="full")


def flag_that_is_negated():
    return flagged(lambda m: not m.disable_checkpointing, disable_checkpointing=False)


def flag_in_a_closure(use_checkpoint=True):
    return flagged(lambda _: use_checkpoint)


def flag_in_the_environment():
    os.environ["USE_CHECKPOINT"] = "1"
    return flagged(lambda _: int(os.environ["USE_CHECKPOINT"]))


def flag_in_the_batch():
    return DropsResidual(lambda _: False), {"x": batch()[0], "use_checkpoint": True}


def on_and_never_used():
    return flagged(lambda m: m.gradient_checkpointing and not m.training, gradient_checkpointing=True)


def scheduled(advance):
    """The schedule has no effect in the steps that are run."""

    class Scheduled(Block):
        def forward(self, x):
            return x + self.branch(x * torch.tensor(1.0 if advance() < 100 else 0.5))

    return Net(Scheduled), batch()


def state_in_a_generator():
    numbers = (number for number in itertools.count())
    return scheduled(lambda: next(numbers))


def state_in_an_iterator():
    numbers = iter(list(range(1000)))
    return scheduled(lambda: next(numbers))


def state_behind_a_built_in_method():
    return scheduled(itertools.count().__next__)


def state_in_the_middle_of_a_long_list():
    counts = [0] * 5000

    def advance():
        counts[2500] += 1
        return counts[2500]

    return scheduled(advance)


def state_that_each_forward_zeroes():
    """Such as the load of each expert, which a training loop reads after the backward."""

    class Counting(Block):
        def forward(self, x):
            self.load = self.load + (x > 0).sum((0, 1))
            return super().forward(x)

    class Zeroing(Net):
        def forward(self, x):
            for block in self.blocks:
                block.load = torch.zeros(16)
            return super().forward(x)

    return Zeroing(Counting), batch()


def state_that_each_forward_lists_anew():
    class Listing(Net):
        def body(self, hidden):
            self.sizes = []
            return super().body(hidden)

    model = Listing()
    for block in model.blocks:
        block.register_forward_pre_hook(lambda _, args: model.sizes.append(args[0].detach().norm()))
    return model, batch()


def state_beside_rounding():
    """A reentrant backward sums the shared tensor's gradient in another order, which is no fault."""

    class Normalised(Block):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(16)

        def forward(self, x, shared):
            return x + self.branch(self.norm(x.mT).mT * shared + shared.sin())

    class Sharing(Net):
        def body(self, hidden):
            shared = hidden.tanh()
            for block in self.blocks:
                hidden = self.run(block, hidden, shared)
            return hidden

    return Sharing(Normalised), batch()


class Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx, first, second, blocks, error):
        for block in blocks:
            first, second = second, first + block.branch(second)
        ctx.save_for_backward(first, second)
        ctx.blocks, ctx.error = blocks, error
        return first, second

    @staticmethod
    def backward(ctx, first_grad, second_grad):
        first, second = ctx.saved_tensors
        for block in reversed(ctx.blocks):
            with torch.enable_grad():
                given = first.detach().requires_grad_()
                made = block.branch(given)
            made.backward(second_grad)
            first, second = second - made.detach() * (1 + ctx.error), first
            first_grad, second_grad = second_grad, first_grad + given.grad
        return first_grad, second_grad, None, None


def reversible(error=0.0):
    class Model(NetWithoutSwitch):
        def forward(self, x):
            hidden = self.stem(x)
            return sum(Reversible.apply(hidden, hidden.sin(), list(self.blocks), error)).square().mean()

    return Model(Block), batch()


reversible_that_rebuilds_wrongly = partial(reversible, 1e-5)


def lazy_layers():
    return Net(lambda: nn.Sequential(nn.LazyLinear(64), nn.GELU(), nn.LazyLinear(16))), batch()


def gradient_penalty():
    def loss(model, given):
        x = given[0].requires_grad_()
        output = model(x)
        return output + torch.autograd.grad(output, x, create_graph=True)[0].square().sum()

    return {"model": Net(), "inputs": batch(), "loss": loss}
