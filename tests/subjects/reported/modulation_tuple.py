"""One shift, scale and gate are computed for all blocks and handed to each region as a tuple. Follows
huggingface/diffusers#12776."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(24, elementwise_affine=False)
        self.ff = nn.Sequential(nn.Linear(24, 96), nn.SiLU(), nn.Linear(96, 24))

    def forward(self, x, *modulation):
        shift, scale, gate = modulation if len(modulation) == 3 else modulation[0]
        y = self.norm(x) * (1 + scale) + shift
        return x + gate * self.ff(y)


class Net(nn.Module):
    def __init__(self, spread):
        super().__init__()
        self.spread, self.recompute = spread, None
        self.patch = nn.Linear(6, 24)
        self.time = nn.Sequential(nn.Linear(1, 24), nn.SiLU(), nn.Linear(24, 72))
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, latents, t):
        x = self.patch(latents)
        modulation = self.time(t)[:, None].chunk(3, dim=-1)
        extra = modulation if self.spread else (modulation,)
        for block in self.blocks:
            x = checkpoint(block, x, *extra, **self.recompute) if self.recompute else block(x, *extra)
        return x


def build():
    return Net(False), {"latents": torch.randn(4, 10, 6), "t": torch.rand(4, 1)}


def build_fixed():
    return Net(True), {"latents": torch.randn(4, 10, 6), "t": torch.rand(4, 1)}
