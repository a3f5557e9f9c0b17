"""The model with a known fault on which each hook is proved. judging/self_test.h describes it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gradparity.common.subject import Subject


class _Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, block: nn.Module, hidden: Tensor) -> Tensor:
        ctx.block = block
        ctx.save_for_backward(hidden)
        return block(hidden)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        hidden = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            ctx.block(hidden).backward(gradient)
        return None, hidden.grad


class _Block(nn.Linear):
    factor = 1.0

    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden * self.factor)


class _Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(4, 4) for _ in range(3))

    def forward(self, hidden: Tensor) -> Tensor:
        for block in self.blocks:
            block.factor = 2.0
        hidden = checkpoint(self.blocks[0], hidden, use_reentrant=True)
        hidden = checkpoint(self.blocks[1], hidden, use_reentrant=False)
        hidden = _Recompute.apply(self.blocks[2], hidden)
        for block in self.blocks:
            block.factor = 1.0
        return hidden.sum()


def build() -> Subject:
    return Subject(_Model(), [(torch.ones(64, 4, requires_grad=True),)], self_contained=True)
