"""A scan kernel's backward first checks that ctx.saved_tensors is not empty, then reads it again. Follows
state-spaces/mamba#1021."""

import torch
from torch import nn


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, drive, decay, guarded):
        states = drive.clone()
        for t in range(1, drive.shape[1]):
            states[:, t] += decay[:, t] * states[:, t - 1]
        ctx.guarded = guarded
        ctx.save_for_backward(decay, states)
        return states

    @staticmethod
    def backward(ctx, grad):
        if ctx.guarded and len(ctx.saved_tensors) == 0:
            raise RuntimeError("the scan kept nothing for backward")
        decay, states = ctx.saved_tensors
        carried = grad.clone()
        for t in range(grad.shape[1] - 2, -1, -1):
            carried[:, t] += decay[:, t + 1] * carried[:, t + 1]
        return carried, carried * nn.functional.pad(states[:, :-1], (0, 0, 1, 0)), None


class Mixer(nn.Module):
    def __init__(self, guarded):
        super().__init__()
        self.guarded, self.inp, self.out = guarded, nn.Linear(16, 64), nn.Linear(32, 16)

    def forward(self, x):
        drive, decay = self.inp(x).chunk(2, -1)
        return x + self.out(Scan.apply(drive, decay.sigmoid(), self.guarded))


def make(guarded):
    return nn.Sequential(nn.Linear(5, 16), *(Mixer(guarded) for _ in range(3))), (torch.randn(4, 9, 5),)


def build():
    return make(True)


def build_fixed():
    return make(False)
