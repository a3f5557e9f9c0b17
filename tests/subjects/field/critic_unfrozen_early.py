"""The critic is frozen for the generator loss and released before backward."""

from scaffold import Stack, mlp, twins
from torch import nn


class Model(Stack):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.critic = nn.ModuleList(self.make_blocks())

    def make_blocks(self):
        return [mlp() for _ in range(2)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h)
        self.critic.requires_grad_(False)
        for block in self.critic:
            h = h + self.run(block, h)
        self.critic.requires_grad_(not self.fixed)
        return h.square().mean()


build, build_fixed = twins(Model)
