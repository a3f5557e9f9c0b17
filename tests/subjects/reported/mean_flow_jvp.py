"""A mean-flow target needs the network's time derivative, from autograd.functional.jvp through its regions.
Follows haidog-yaqub/MeanFlow#4."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, plain_target):
        super().__init__()
        self.plain_target, self.recompute = plain_target, None
        self.stem, self.head = nn.Linear(5, 16), nn.Linear(16, 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 16)) for _ in range(3)
        )

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def velocity(self, z, t, plain=False):
        h = self.stem(torch.cat([z, t], -1))
        for block in self.blocks:
            h = h + checkpoint(block, h, **self.recompute) if self.recompute and not plain else h + block(h)
        return self.head(h)

    def forward(self, data, noise, t):
        z, v = torch.lerp(data, noise, t), noise - data
        field = partial(self.velocity, plain=self.plain_target)
        _, rate = torch.autograd.functional.jvp(field, (z, t), (v, torch.ones_like(t)))
        return (self.velocity(z, t) - (v - t * rate)).square().mean()


def build():
    return Net(False), {"data": torch.randn(32, 4), "noise": torch.randn(32, 4), "t": torch.rand(32, 1)}


def build_fixed():
    return Net(True), {"data": torch.randn(32, 4), "noise": torch.randn(32, 4), "t": torch.rand(32, 1)}
