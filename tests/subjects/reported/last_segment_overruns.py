"""Layers are recomputed in equal groups, and the last group reaches past the end of the stack. Follows
NVIDIA/Megatron-LM#3562."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    group = 2

    def __init__(self, clamp):
        super().__init__()
        self.clamp, self.recompute = clamp, None
        self.embed = nn.Embedding(40, 16)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(5)
        )
        self.head = nn.Linear(16, 40)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def span(self, first, last):
        def run(x):
            for index in range(first, last):
                x = x + self.layers[index](x)
            return x

        return run

    def forward(self, tokens):
        x, depth = self.embed(tokens), len(self.layers)
        if self.recompute:
            for first in range(0, depth, self.group):
                last = min(first + self.group, depth) if self.clamp else first + self.group
                x = checkpoint(self.span(first, last), x, **self.recompute)
        else:
            x = self.span(0, depth)(x)
        return nn.functional.cross_entropy(self.head(x)[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


def build():
    return Net(False), {"tokens": torch.randint(40, (4, 12))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(40, (4, 12))}
