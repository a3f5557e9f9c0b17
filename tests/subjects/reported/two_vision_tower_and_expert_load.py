"""Only the text side's input is made to require a gradient, so the vision tower gets none
(unslothai/unsloth#5039); and the experts' load is counted inside their region (pytorch/torchtitan#1593)."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.up, self.down = nn.Linear(16, 4), nn.Linear(16, 64), nn.Linear(16, 16)
        self.register_buffer("load", torch.zeros(4))

    def forward(self, x, count):
        gates = self.router(x).softmax(-1)
        chosen = torch.zeros_like(gates).scatter(-1, gates.topk(2).indices, 1.0)
        if count:
            self.load += chosen.sum((0, 1))
        outputs = nn.functional.silu(self.up(x)).unflatten(-1, (4, 16))
        return x + self.down((outputs * (gates * chosen)[..., None]).sum(-2)), chosen


class Net(nn.Module):
    def __init__(self, mark_pixels, count_outside):
        super().__init__()
        self.mark_pixels, self.count_outside, self.recompute = mark_pixels, count_outside, None
        self.patch, self.embed = (
            nn.Linear(12, 16).requires_grad_(False),
            nn.Embedding(30, 16).requires_grad_(False),
        )
        self.tower = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(2)
        )
        self.decoder = nn.ModuleList(Experts() for _ in range(2))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, pixels, tokens):
        image, text = self.patch(pixels), self.embed(tokens)
        if self.recompute:
            text.requires_grad_()
            image.requires_grad_(self.mark_pixels)
        for block in self.tower:
            image = image + (checkpoint(block, image, **self.recompute) if self.recompute else block(image))
        x = torch.cat([image, text], 1)
        for layer in self.decoder:
            args = (x, not self.count_outside)
            x, chosen = checkpoint(layer, *args, **self.recompute) if self.recompute else layer(*args)
            if self.count_outside:
                layer.load += chosen.detach().sum((0, 1))
        return x


def build():
    return Net(False, False), {"pixels": torch.randn(4, 5, 12), "tokens": torch.randint(30, (4, 7))}


def build_fixed():
    return Net(True, True), {"pixels": torch.randn(4, 5, 12), "tokens": torch.randint(30, (4, 7))}
