"""A recurrent block keeps its last state on the module. Only the cached path clears it, and
checkpointing turns that path off, so a later pass starts from an old graph."""

import torch
from scaffold import Stack, mlp, twins
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.state = mlp(), None

    def forward(self, x, fresh):
        if fresh:
            self.state = None
        state = torch.zeros_like(x[:, 0]) if self.state is None else self.state
        rows = []
        for row in self.inner(x).unbind(1):
            state = 0.5 * state + row.tanh()
            rows.append(state)
        self.state = state
        return torch.stack(rows, 1)


class Model(Stack):
    def make_blocks(self):
        return [Recurrent() for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h, self.fixed or not self.options)
        return h.square().mean()


build, build_fixed = twins(Model)
