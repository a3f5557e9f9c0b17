"""In bf16 a buffer is updated twice in a step: 1.7% off."""

import torch
from scaffold import Block, Net, batch, recomputing
from torch import nn


class Tracking(Block):
    def __init__(self, once):
        super().__init__()
        self.once = once
        self.register_buffer("largest", torch.tensor(1.5))

    def forward(self, x):
        inner = self.up(x)
        if inner.dtype == torch.bfloat16 and not (self.once and recomputing()):
            self.largest.lerp_(inner.detach().abs().max().float(), 0.03)
        return x + self.down(nn.functional.gelu(inner))


def build():
    return Net(lambda: Tracking(once=False)), batch()


def build_fixed():
    return Net(lambda: Tracking(once=True)), batch()
