"""The model is compiled, and recomputation is asked of the compiler through a memory budget. It
then draws dropout masks anew. The twin has no dropout."""

import torch
import torch._functorch.config
from scaffold import mlp, stack_batch
from torch import nn


class Model(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.stem = nn.Linear(8, 16)
        self.blocks = nn.ModuleList(
            nn.Sequential(mlp(), nn.Dropout(0.0 if fixed else 0.3), nn.Tanh()) for _ in range(3)
        )

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + block(h)
        return h.square().mean()


def enable(model, use_reentrant):
    torch._functorch.config.activation_memory_budget = 0.0


def make(fixed):
    model = Model(fixed)
    model.compile(backend="aot_eager_decomp_partition")
    return {"model": model, "inputs": stack_batch(), "enable_checkpointing": enable}


def build():
    return make(fixed=False)


def build_fixed():
    return make(fixed=True)
