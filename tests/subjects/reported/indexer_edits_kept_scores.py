"""A selective policy keeps batched matmul results, and a sparse-attention indexer rectifies one in place.
Follows mindspore-ai/hyper-parallel#937."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


def keep_matmuls():
    return create_selective_checkpoint_contexts([torch.ops.aten.bmm.default])


class SparseAttention(nn.Module):
    def __init__(self, copy):
        super().__init__()
        self.copy = copy
        self.index, self.qkv = nn.Linear(16, 16), nn.Linear(16, 48, bias=False)
        self.ff = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))

    def forward(self, x):
        probe, entry = self.index(x).chunk(2, -1)
        relevance = torch.bmm(probe, entry.mT)
        relevance = relevance.relu() if self.copy else relevance.relu_()
        q, k, v = self.qkv(x).chunk(3, -1)
        weights = (torch.bmm(q, k.mT) / 4 + relevance).softmax(-1)
        return x + self.ff(torch.bmm(weights, v))


class Net(nn.Module):
    def __init__(self, copy):
        super().__init__()
        self.recompute = None
        self.embed = nn.Embedding(30, 16)
        self.layers = nn.ModuleList(SparseAttention(copy) for _ in range(2))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)
        if not self.recompute["use_reentrant"]:
            self.recompute["context_fn"] = keep_matmuls

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, **self.recompute) if self.recompute else layer(x)
        return x


def build():
    return Net(False), {"tokens": torch.randint(30, (4, 10))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(30, (4, 10))}
