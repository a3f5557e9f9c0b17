"""A hand-written checkpoint is always on, and does not replay dropout."""

import torch
from scaffold import Block, NetWithoutSwitch, batch


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, x, replay):
        ctx.run, ctx.state = run, torch.get_rng_state() if replay else None
        ctx.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad(), torch.random.fork_rng([], enabled=ctx.state is not None):
            if ctx.state is not None:
                torch.set_rng_state(ctx.state)
            y = ctx.run(x)
        y.backward(grad)
        return None, x.grad, None


def make(replay):
    class Saving(Block):
        def forward(self, x):
            return x + Recompute.apply(self.branch, x, replay)

    return NetWithoutSwitch(lambda: Saving(0.3)), batch()


def build():
    return make(replay=False)


def build_fixed():
    return make(replay=True)


def build_plain():
    return NetWithoutSwitch(lambda: Block(0.3)), batch()
