"""A test-time-training layer takes an inner gradient with torch.func inside a region."""

import torch
from scaffold import Base, mlp
from torch import nn


class Learner(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.fixed, self.inner, self.memory = fixed, mlp(), nn.Parameter(torch.randn(16, 16) / 4)

    def forward(self, x):
        keys = self.inner(x).flatten(0, 1)
        if self.fixed:
            step = 2 * keys.T @ (keys @ self.memory - keys) / keys.numel()
        else:
            step = torch.func.grad(lambda w: (keys @ w - keys).square().mean())(self.memory)
        return x @ (self.memory - step)


class Model(Base):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.blocks = nn.ModuleList(Learner(fixed) for _ in range(3))

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h)
        return h.square().mean()


def build():
    return Model(fixed=False), {"x": torch.randn(8, 12, 8)}


def build_fixed():
    return Model(fixed=True), {"x": torch.randn(8, 12, 8)}
