"""Subjects for what a GPU does differently. They run on a CPU too."""

import contextvars
import os
import sys
import threading
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1]))
from scaffold import Block, Net, batch, recomputing

scale = contextvars.ContextVar("scale", default=1.0)
local = threading.local()


class ReadsContextVar(Block):
    def forward(self, x):
        return x + self.branch(x * scale.get())


class ReadsThreadLocal(Block):
    def forward(self, x):
        return x + self.branch(x * getattr(local, "scale", 1.0))


def context_variable():
    scale.set(0.5)
    return Net(ReadsContextVar), batch()


def thread_local():
    local.scale = 0.5
    return Net(ReadsThreadLocal), batch()


class Faulty(Block):
    """With `has_fault`, its recomputation is off by a hundredth."""

    def __init__(self, has_fault, width=16):
        super().__init__(width=width)
        self.has_fault = has_fault

    def forward(self, x):
        return x + self.mix(self.branch(x * (1.01 if self.has_fault and recomputing() else 1.0)))


class Attention(Faulty):
    """Long enough for the backward of flash attention to add its parts in any order."""

    def mix(self, x):
        heads = x.unflatten(-1, (2, 64)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return mixed.transpose(1, 2).flatten(-2)


class AtomicAdds(Faulty):
    """The backward of grid_sample has no deterministic form on a GPU."""

    def mix(self, x):
        grid = x[:, None, :, :2].tanh().expand(-1, 16, -1, -1) * 0.1
        return x + functional.grid_sample(x[:, None], grid.to(x.dtype), align_corners=False)[:, 0].mT


class Convolutions(Faulty):
    def __init__(self, has_fault):
        super().__init__(has_fault)
        self.conv = nn.Conv2d(16, 16, 3, padding=1)

    def mix(self, x):
        image = functional.interpolate(x.mT.unflatten(-1, (4, 8)), scale_factor=2, mode="bilinear")
        return functional.adaptive_avg_pool2d(self.conv(image), (4, 8)).flatten(-2).mT


def attention(has_fault=False):
    return Net(partial(Attention, has_fault, 128), 128), (torch.randn(2, 1024, 8),)


def atomic_adds(has_fault=False):
    return Net(partial(AtomicAdds, has_fault)), batch()


def convolutions(has_fault=False):
    torch.backends.cudnn.benchmark = True
    return Net(partial(Convolutions, has_fault)), batch()


attention_with_a_fault = partial(attention, True)
atomic_adds_with_a_fault = partial(atomic_adds, True)
convolutions_with_a_fault = partial(convolutions, True)


class TooLarge(Block):
    def forward(self, x):
        if recomputing():
            x.new_empty(1 << 40)
        return super().forward(x)


def too_large():
    return Net(TooLarge), batch()


class KeepsATable(Block):
    """The table is no parameter and no buffer, so nothing moves it to the rank's GPU."""

    def __init__(self):
        super().__init__()
        self.table = torch.rand(16, device="cuda" if torch.cuda.is_available() else "cpu")

    def forward(self, x):
        return x + self.branch(x * self.table)


def logs_its_process():
    """Adds a line with the id of its process to the file that PROCESS_LOG names."""
    with open(os.environ["PROCESS_LOG"], "a") as log:
        print(os.getpid(), file=log)
    return Net(KeepsATable), batch()


class HasASpareLayer(Block):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(16, 16)


def spare_layer():
    return Net(HasASpareLayer), batch()
