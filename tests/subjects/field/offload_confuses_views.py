"""Region inputs are offloaded by hooks that share one copy for each storage, so a square tensor and
its transpose come back the same."""

from contextlib import nullcontext

import torch
from scaffold import Stack, mlp, twins
from torch import nn


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.columns = mlp(), mlp()

    def forward(self, x, flipped):
        return self.rows(x) * self.columns(flipped).tanh()


class Model(Stack):
    def make_blocks(self):
        return [Pair() for _ in range(3)]

    def offload(self):
        copies = {}

        def pack(tensor):
            key = (tensor.untyped_storage().data_ptr(), tensor.stride() if self.fixed else None)
            return copies.setdefault(key, tensor.detach().clone())

        return torch.autograd.graph.saved_tensors_hooks(pack, lambda copy: copy)

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            with self.offload() if self.options else nullcontext():
                y = self.run(block, h, h.mT)
            h = h + y
        return h.square().mean()


build, build_fixed = twins(Model, lambda: {"x": torch.randn(8, 16, 8)})
