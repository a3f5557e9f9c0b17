"""A bf16 model whose kernel refuses other types recomputes with another gain: 3.8% off."""

import torch
from scaffold import Block, Net
from torch import nn


class Fused(Block):
    gain = 1.0

    def forward(self, x):
        inner = self.up(x) * self.gain
        if inner.dtype not in (torch.float16, torch.bfloat16):
            raise RuntimeError("this kernel takes only fp16 and bf16")
        return x + self.down(nn.functional.gelu(inner))


class Resetting(Net):
    after = 1.0

    def forward(self, x):
        for block in self.blocks:
            block.gain = 1.03
        loss = super().forward(x)
        for block in self.blocks:
            block.gain = self.after
        return loss


def build():
    return Resetting(Fused).bfloat16(), (torch.randn(4, 32, 8).bfloat16(),)


def build_fixed():
    model, inputs = build()
    model.after = 1.03
    return model, inputs
