"""Examples are weighted by per-sample gradient norms, taken with vmap and grad through checkpointed blocks.
Follows pytorch/pytorch#165880."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.recompute = None
        self.stem, self.head = nn.Linear(7, 16), nn.Linear(16, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 16)) for _ in range(2)
        )

    def forward(self, x, plain=False):
        x = self.stem(x)
        for block in self.blocks:
            x = x + checkpoint(block, x, **self.recompute) if self.recompute and not plain else x + block(x)
        return self.head(x).squeeze(-1)


class Net(nn.Module):
    def __init__(self, plain_probe):
        super().__init__()
        self.plain_probe, self.net = plain_probe, Regressor()

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.net.recompute = dict(gradient_checkpointing_kwargs)

    def one_loss(self, weights, x, y):
        return (torch.func.functional_call(self.net, weights, (x, self.plain_probe)) - y).square()

    def forward(self, x, y):
        weights = {name: p.detach() for name, p in self.net.named_parameters()}
        grads = torch.vmap(torch.func.grad(self.one_loss), in_dims=(None, 0, 0))(weights, x, y)
        norms = torch.cat([g.flatten(1) for g in grads.values()], 1).norm(dim=1)
        return ((self.net(x) - y).square() / (1 + norms)).mean()


def build():
    return Net(False), {"x": torch.randn(16, 7), "y": torch.randn(16)}


def build_fixed():
    return Net(True), {"x": torch.randn(16, 7), "y": torch.randn(16)}
