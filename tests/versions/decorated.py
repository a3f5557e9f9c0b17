"""A region made by `checkpoint` as a decorator, which the newest torch allows."""

import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


@checkpoint(use_reentrant=False)
def region(block, hidden, debug):
    """`debug` is also an option of `checkpoint`, and must reach this function all the same."""
    return block(hidden * (random.uniform(1, 2) if debug else 1))


class Model(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        self.noisy = noisy
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16), nn.Tanh()) for _ in range(3)
        )

    def forward(self, hidden):
        for block in self.blocks:
            hidden = region(block, hidden, debug=self.noisy)
        return hidden


def healthy():
    return Model(noisy=False), (torch.randn(32, 16),)


def noisy():
    return Model(noisy=True), (torch.randn(32, 16),)
