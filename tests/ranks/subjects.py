"""Small models for the tests of wrappers and checkpoint variants."""

import os
import signal
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, hidden, memory):
        return hidden + memory * self.down(nn.functional.dropout(self.up(hidden).tanh(), 0.1))


class Model(nn.Module):
    def __init__(self, order=(0, 1, 2)):
        super().__init__()
        self.embed, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.order, self.region = order, None

    def gradient_checkpointing_enable(self, use_reentrant):
        self.region = lambda *args: checkpoint(*args, use_reentrant=use_reentrant)

    def memory(self, first):
        return self.head.bias.new_ones(WIDTH)

    def forward(self, inputs):
        hidden = first = self.embed(inputs)
        for index in self.order:
            given = hidden, self.memory(first)
            hidden = self.region(self.blocks[index], *given) if self.region else self.blocks[index](*given)
        return self.head(hidden).square().mean()


def subject(model):
    return {"model": model, "batches": lambda index: (torch.randn(8, WIDTH),)}


def healthy():
    return subject(Model())


def repeated_block():
    return subject(Model(order=(0, 1, 2, 0)))


def spare_head():
    model = Model()
    model.spare = nn.Linear(WIDTH, 2)
    return subject(model)


class WithMemory(Model):
    """Every block gets the same tensor, as a decoder's get the encoder's output."""

    def memory(self, first):
        return first


def with_memory():
    return subject(WithMemory())


class TypedByInput(Model):
    """It asks the first region's input for its type, after DeepSpeed has put an fp32 scalar there."""

    def memory(self, first):
        return first.new_ones(WIDTH)


def typed_by_input():
    return subject(TypedByInput())


class OwnDeepSpeed(Model):
    def gradient_checkpointing_enable(self):
        self.region = self.deepspeed.checkpointing.checkpoint


def own_deepspeed():
    import deepspeed

    OwnDeepSpeed.deepspeed = deepspeed
    return subject(OwnDeepSpeed())


def _in_recomputation_on_rank_1(act):
    model = Model()
    model.reentrant = False

    def hook(*_):
        # Only a reentrant region's forward has gradients off.
        if torch._C._current_graph_task_id() == -1:
            model.reentrant = not torch.is_grad_enabled()
        elif model.reentrant:
            model.reentrant = False
            if dist.is_initialized() and dist.get_rank() == 1:
                act()

    model.blocks[1].register_forward_pre_hook(hook)
    return subject(model)


def dies():
    return _in_recomputation_on_rank_1(lambda: os.kill(os.getpid(), signal.SIGSEGV))


def hangs():
    return _in_recomputation_on_rank_1(lambda: time.sleep(3600))


def raises():
    return _in_recomputation_on_rank_1(lambda: 1 / 0)


def configured():
    return healthy()


def own_ranks():
    """Forked ranks would all come from the process that torchrun started as rank 0."""
    model, builder = Model(), os.environ["RANK"]
    model.register_forward_pre_hook(lambda *_: print(f"built by torchrun's rank {builder}"))
    return subject(model)
