"""A hand-written checkpoint under autocast."""

import torch
from scaffold import Stack, stack_batch


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, block, x, dtype):
        ctx.block, ctx.dtype = block, dtype
        ctx.save_for_backward(x)
        return block(x)

    @staticmethod
    def backward(ctx, gradient):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        before = torch.is_autocast_enabled("cpu")
        if ctx.dtype:
            torch.set_autocast_enabled("cpu", True)
            torch.set_autocast_dtype("cpu", ctx.dtype)
        with torch.enable_grad():
            y = ctx.block(x)
        torch.set_autocast_enabled("cpu", before)
        y.backward(gradient)
        return None, x.grad, None


class Model(Stack):
    def run(self, block, x):
        dtype = self.fixed and torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        return Replay.apply(block, x, dtype) if self.options else block(x)


def build():
    """It forgets autocast."""
    return Model(), stack_batch()


def build_stale():
    """It sets autocast's flag and never enters its context, so the casts outlast the step."""
    return Model(True), stack_batch()
