"""The composable checkpoint is applied when the model is built, around blocks with a batch norm.
There is no switch. The twin has a layer norm."""

from scaffold import mlp, twins
from torch import nn
from torch.distributed._composable import checkpoint as composable


class Net(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.stem = nn.Linear(8, 16)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(16) if fixed else nn.BatchNorm1d(12), mlp(), nn.Dropout(0.1))
            for _ in range(3)
        )

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + block(h)
        return h.square().mean()


def make(fixed):
    model = Net(fixed)
    for block in model.blocks:
        composable(block)
    return model


build, build_fixed = twins(make)
