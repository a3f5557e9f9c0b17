"""A test-time-training layer takes an inner gradient with torch.func inside a region."""

import torch
from scaffold import Stack, mlp, twins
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


class Model(Stack):
    def make_blocks(self):
        return [Learner(self.fixed) for _ in range(3)]


build, build_fixed = twins(Model)
