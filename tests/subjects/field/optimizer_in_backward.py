"""The optimizer steps from a hook on each gradient and then drops it. One block is used in two
regions, so a reentrant backward steps it between their recomputations."""

import torch
from scaffold import Base, mlp
from torch import nn


def descend(parameter):
    parameter.data.add_(parameter.grad, alpha=-0.1)
    parameter.grad = None


class Model(Base):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.blocks = nn.ModuleList(mlp() for _ in range(3))
        for parameter in self.parameters():
            parameter.register_post_accumulate_grad_hook(descend)

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks if self.fixed else [*self.blocks, self.blocks[0]]:
            h = h + self.run(block, h)
        return h.square().mean()


def build():
    return Model(fixed=False), {"x": torch.randn(8, 12, 8)}


def build_fixed():
    return Model(fixed=True), {"x": torch.randn(8, 12, 8)}
