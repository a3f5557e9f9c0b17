"""TorchScript at three depths."""

import torch
from torch import nn


def plain():
    blocks = [nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(3)]
    return nn.Sequential(nn.Linear(8, 16), *blocks), torch.randn(32, 8)


def whole():
    model, inputs = plain()
    return torch.jit.script(model), inputs


def blocks():
    model, inputs = plain()
    return nn.Sequential(model[0], *map(torch.jit.script, model[1:])), inputs


def activations():
    model, inputs = plain()
    for block in model[1:]:
        block[1] = torch.jit.script(block[1])
    return model, inputs
