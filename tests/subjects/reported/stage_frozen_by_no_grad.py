"""A stage is frozen with torch.no_grad() inside its region, so recomputation has nothing to differentiate.
Follows pytorch/pytorch#37266."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Stage(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen
        self.body = nn.Sequential(nn.Conv1d(8, 32, 3, padding=1), nn.GELU(), nn.Conv1d(32, 8, 1))

    def forward(self, x):
        if self.frozen:
            with torch.no_grad():
                return self.body(x)
        return self.body(x)


class Net(nn.Module):
    def __init__(self, skip_frozen):
        super().__init__()
        self.skip_frozen, self.recompute = skip_frozen, None
        self.stem = nn.Conv1d(2, 8, 5, padding=2)
        self.stages = nn.ModuleList(Stage(frozen=index == 1) for index in range(4))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, wave):
        x = self.stem(wave)
        for stage in self.stages:
            if self.recompute and not (self.skip_frozen and stage.frozen):
                x = x + checkpoint(stage, x, **self.recompute)
            else:
                x = x + stage(x)
        return x


def build():
    return Net(False), {"wave": torch.randn(4, 2, 24)}


def build_fixed():
    return Net(True), {"wave": torch.randn(4, 2, 24)}
