"""The loss module has parameters of its own, which lose their gradients."""

from scaffold import Net, batch
from torch import nn


class Criterion(nn.Module):
    def __init__(self, feed):
        super().__init__()
        self.feed, self.project = feed, nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, model, inputs):
        target = model.run(self.project, inputs[0].detach().requires_grad_(self.feed))
        return (model.body(model.stem(inputs[0])) - target).square().mean()


def build():
    return {"model": Net(), "inputs": batch(), "loss": Criterion(feed=False)}


def build_fixed():
    return {"model": Net(), "inputs": batch(), "loss": Criterion(feed=True)}
