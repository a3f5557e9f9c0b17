"""One block is applied three times and a gradient hook clips its weights; the hook fires once per region.
Follows pytorch/pytorch#81296."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def clip(grad):
    return grad * (0.05 / (grad.norm() + 1e-6)).clamp(max=1.0)


class Net(nn.Module):
    def __init__(self, one_region):
        super().__init__()
        self.one_region, self.recompute = one_region, None
        self.embed, self.head = nn.Embedding(30, 16), nn.Linear(16, 30)
        self.shared = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))
        for weight in self.shared.parameters():
            weight.register_hook(clip)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def repeat(self, x, times):
        for _ in range(times):
            x = x + self.shared(x)
        return x

    def forward(self, tokens):
        x = self.embed(tokens)
        for times in [3] if self.one_region else [1, 1, 1]:
            if self.recompute:
                x = checkpoint(self.repeat, x, times, **self.recompute)
            else:
                x = self.repeat(x, times)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), tokens.roll(-1, 1).flatten())


def build():
    return Net(False), {"tokens": torch.randint(30, (4, 10))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(30, (4, 10))}
