"""In bf16 a buffer is updated twice in a step: 1.7% off."""

import torch
from scaffold import Block, Net
from torch import nn


class Tracking(Block):
    def __init__(self, once):
        super().__init__()
        self.once = once
        self.register_buffer("largest", torch.tensor(1.5))

    def forward(self, x):
        inner = self.up(x)
        again = torch._C._current_graph_task_id() != -1
        if inner.dtype == torch.bfloat16 and not (self.once and again):
            self.largest.lerp_(inner.detach().abs().max().float(), 0.03)
        return x + self.down(nn.functional.gelu(inner))


def build():
    return Net(lambda: Tracking(once=False)), (torch.randn(4, 32, 8),)


def build_fixed():
    return Net(lambda: Tracking(once=True)), (torch.randn(4, 32, 8),)
