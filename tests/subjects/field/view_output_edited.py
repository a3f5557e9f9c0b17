"""A region returns a view of one of its intermediates, and the caller edits it in place."""

import torch
from scaffold import Base, mlp
from torch import nn


class Model(Base):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.blocks = nn.ModuleList(nn.Sequential(mlp(), nn.InstanceNorm1d(12)) for _ in range(3))

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            y = self.run(block, h)
            h = h + (y.relu() if self.fixed else y.relu_())
        return h.square().mean()


def build():
    return Model(fixed=False), {"x": torch.randn(8, 12, 8)}


def build_fixed():
    return Model(fixed=True), {"x": torch.randn(8, 12, 8)}
