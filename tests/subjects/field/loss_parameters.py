"""The loss module has parameters of its own, which lose their gradients."""

import torch
from scaffold import Net
from torch import nn


class Criterion(nn.Module):
    def __init__(self, feed):
        super().__init__()
        self.feed, self.project = feed, nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, model, batch):
        target = model.run(self.project, batch[0].detach().requires_grad_(self.feed))
        return (model.body(model.stem(batch[0])) - target).square().mean()


def build():
    return {"model": Net(), "inputs": (torch.randn(4, 32, 8),), "loss": Criterion(feed=False)}


def build_fixed():
    return {"model": Net(), "inputs": (torch.randn(4, 32, 8),), "loss": Criterion(feed=True)}
