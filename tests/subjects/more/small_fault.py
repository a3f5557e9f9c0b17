"""A model that runs in every mode, and whose checkpointing makes its gradients larger by 1e-4."""

import torch
from scaffold import Net, batch, twins


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 + 1e-4)


class Model(Net):
    def __init__(self, fixed):
        super().__init__(depth=2)
        self.fixed = fixed

    def forward(self, x):
        loss = super().forward(x) * 0.7  # With a power of two, bf16 would round the fault away.
        return ScaleGradient.apply(loss) if self.options and not self.fixed else loss


build, build_fixed = twins(Model, batch)
