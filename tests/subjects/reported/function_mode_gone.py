"""A TorchFunctionMode around the forward fake-quantises every linear weight, and is not active in
recomputation. Follows pytorch/pytorch#148023."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint


class RoundedWeights(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is nn.functional.linear:
            x, weight, *rest = args
            error = (weight.detach() * 16).round() / 16 - weight.detach()
            args = (x, weight + error, *rest)
        return func(*args, **(kwargs or {}))


class Block(nn.Module):
    def __init__(self, scope):
        super().__init__()
        self.scope, self.up, self.down = scope, nn.Linear(16, 64), nn.Linear(64, 16)

    def forward(self, x):
        with self.scope():
            return x + self.down(nn.functional.gelu(self.up(x)))


class Net(nn.Module):
    def __init__(self, per_block):
        super().__init__()
        self.scope, inner = (nullcontext, RoundedWeights) if per_block else (RoundedWeights, nullcontext)
        self.recompute = None
        self.embed = nn.Embedding(30, 16)
        self.blocks = nn.ModuleList(Block(inner) for _ in range(3))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, tokens):
        x = self.embed(tokens)
        with self.scope():
            for block in self.blocks:
                x = checkpoint(block, x, **self.recompute) if self.recompute else block(x)
        return x


def build():
    return Net(False), {"tokens": torch.randint(30, (4, 10))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(30, (4, 10))}
