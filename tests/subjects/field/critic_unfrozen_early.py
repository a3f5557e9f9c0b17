"""The critic is frozen for the generator loss and released before backward."""

import torch
from scaffold import Base, mlp
from torch import nn


class Model(Base):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.blocks, self.critic = (
            nn.ModuleList(mlp() for _ in range(2)),
            nn.ModuleList(mlp() for _ in range(2)),
        )

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h)
        self.critic.requires_grad_(False)
        for block in self.critic:
            h = h + self.run(block, h)
        self.critic.requires_grad_(not self.fixed)
        return h.square().mean()


def build():
    return Model(fixed=False), {"x": torch.randn(8, 12, 8)}


def build_fixed():
    return Model(fixed=True), {"x": torch.randn(8, 12, 8)}
