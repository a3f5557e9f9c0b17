"""Each checkpointed step moves its input along autograd.grad of a learned energy, which needs a graph.
Follows pytorch/pytorch#102223."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Step(nn.Module):
    def __init__(self, closed_form):
        super().__init__()
        self.closed_form = closed_form
        self.features, self.readout = nn.Linear(12, 64), nn.Parameter(torch.randn(64) / 8)

    def forward(self, x):
        hidden = self.features(x).tanh()
        if self.closed_form:
            slope = ((1 - hidden.square()) * self.readout) @ self.features.weight
        else:
            energy = (hidden * self.readout).sum()
            (slope,) = torch.autograd.grad(energy, x, create_graph=True)
        return x - 0.5 * slope


class Net(nn.Module):
    def __init__(self, closed_form):
        super().__init__()
        self.recompute = None
        self.encode = nn.Linear(5, 12)
        self.steps = nn.ModuleList(Step(closed_form) for _ in range(3))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, points):
        x = self.encode(points)
        for step in self.steps:
            x = checkpoint(step, x, **self.recompute) if self.recompute else step(x)
        return x


def build():
    return Net(False), {"points": torch.randn(24, 5)}


def build_fixed():
    return Net(True), {"points": torch.randn(24, 5)}
