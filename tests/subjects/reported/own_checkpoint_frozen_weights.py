"""A hand-written checkpoint asks for the gradient of every weight in its block, though some are frozen.
Follows CompVis/stable-diffusion#784."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, block, x, *weights):
        ctx.block, ctx.weights = block, weights
        ctx.save_for_backward(x)
        return block(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            y = ctx.block(x)
        return None, *torch.autograd.grad(y, (x, *ctx.weights), grad, allow_unused=True)


class Net(nn.Module):
    def __init__(self, trainable_only):
        super().__init__()
        self.trainable_only, self.recompute = trainable_only, None
        self.stem = nn.Conv2d(4, 8, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(2, 8), nn.Conv2d(8, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 8, 1))
            for _ in range(3)
        )
        for block in self.blocks:
            block[1].requires_grad_(False)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def region(self, block, x):
        if not self.recompute["use_reentrant"]:
            return checkpoint(block, x, **self.recompute)
        weights = [p for p in block.parameters() if p.requires_grad or not self.trainable_only]
        return Replay.apply(block, x, *weights)

    def forward(self, latents):
        x = self.stem(latents)
        for block in self.blocks:
            x = x + (self.region(block, x) if self.recompute else block(x))
        return x


def build():
    return Net(False), {"latents": torch.randn(4, 4, 8, 8)}


def build_fixed():
    return Net(True), {"latents": torch.randn(4, 4, 8, 8)}
