"""A region returns a view of one of its intermediates, and the caller edits it in place."""

from scaffold import Stack, mlp, twins
from torch import nn


class Model(Stack):
    def make_blocks(self):
        return [nn.Sequential(mlp(), nn.InstanceNorm1d(12)) for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            y = self.run(block, h)
            h = h + (y.relu() if self.fixed else y.relu_())
        return h.square().mean()


build, build_fixed = twins(Model)
