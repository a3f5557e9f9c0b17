"""Two switches are both on, so each block is a reentrant region around a non-reentrant one, or the
other way round. The twin nests one variant. Both are correct."""

from scaffold import Stack, mlp, twins
from torch import nn
from torch.utils.checkpoint import checkpoint


class Model(Stack):
    def make_blocks(self):
        return [nn.Sequential(mlp(), nn.Dropout(0.1)) for _ in range(4)]

    def group(self, h, start):
        for block in self.blocks[start : start + 2]:
            h = h + (
                self.run(block, h)
                if self.fixed or not self.options
                else checkpoint(block, h, use_reentrant=False)
            )
        return h

    def forward(self, x):
        return self.run(self.group, self.run(self.group, self.stem(x), 0), 2).square().mean()


build, build_fixed = twins(Model)
