"""The attention backend is chosen around the forward only, so recomputation picks another."""

from contextlib import nullcontext

from scaffold import Stack, mlp, twins
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.inner = nn.Linear(16, 48), mlp()

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.inner(mixed.transpose(1, 2).flatten(2))


class Model(Stack):
    def make_blocks(self):
        return [Attention() for _ in range(3)]

    def within(self, block, h):
        with sdpa_kernel(SDPBackend.MATH):
            return block(h)

    def forward(self, x):
        h = self.stem(x)
        with nullcontext() if self.fixed else sdpa_kernel(SDPBackend.MATH):
            for block in self.blocks:
                h = h + (self.run(self.within, block, h) if self.fixed else self.run(block, h))
        return h.square().mean()


build, build_fixed = twins(Model)
