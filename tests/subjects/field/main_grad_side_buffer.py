"""Weight gradients are added straight into a main_grad tensor on each weight, as Megatron does, and
.grad stays empty. A shift is put back before backward, which only those gradients show."""

import torch
from scaffold import Stack, mlp, twins
from torch import nn


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.weight = weight
        ctx.save_for_backward(x)
        return x @ weight.T

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        ctx.weight.main_grad += grad.flatten(0, 1).T @ x.flatten(0, 1)
        return grad @ ctx.weight, None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.weight, self.shift = mlp(), nn.Parameter(torch.randn(16, 16) / 4), 0.0
        self.weight.main_grad = torch.zeros(16, 16)

    def forward(self, x, shift=None):
        return Fused.apply(self.inner(x) + (shift or self.shift), self.weight)


class Model(Stack):
    def make_blocks(self):
        return [Block() for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            block.shift = 0.5
            h = h + self.run(block, h, 0.5 if self.fixed else None)
            block.shift = 0.0
        return h.square().mean()


build, build_fixed = twins(Model)
