"""A selective policy saves an operator that writes into a scratch tensor. Recomputation makes the
scratch tensor again and skips the write."""

from functools import partial

import torch
from scaffold import Stack, mlp, twins
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


@torch.library.custom_op("bugs::fill_gate", mutates_args=["out"])
def fill_gate(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.sigmoid())


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = mlp()

    def forward(self, x):
        gate = torch.ones_like(x)
        fill_gate(x.detach(), gate)
        return self.inner(x * gate)


class Model(Stack):
    def make_blocks(self):
        return [Gated() for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        saved = [] if self.fixed else [torch.ops.bugs.fill_gate.default]
        for block in self.blocks:
            if self.options:
                contexts = partial(create_selective_checkpoint_contexts, saved)
                h = h + checkpoint(block, h, use_reentrant=False, context_fn=contexts)
            else:
                h = h + block(h)
        return h.square().mean()


build, build_fixed = twins(Model)
