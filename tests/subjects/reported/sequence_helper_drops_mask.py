"""The helper that checkpoints a list of blocks hands on only the hidden state, so attention is unmasked.
Follows lightly-ai/lightly#2049."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def run_in_regions(blocks, x, *rest, **options):
    for block in blocks:
        x = checkpoint(block, x, *rest, **options)
    return x


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48, bias=False), nn.Linear(16, 16)

    def forward(self, x, visible=None):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        return x + self.out(y.transpose(1, 2).flatten(2))


class Net(nn.Module):
    def __init__(self, pass_mask):
        super().__init__()
        self.pass_mask, self.recompute = pass_mask, None
        self.patch = nn.Conv2d(3, 16, 4, stride=4)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, images):
        x = self.patch(images).flatten(2).transpose(1, 2)
        visible = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
        visible[:, :3] = True
        if self.recompute:
            rest = (visible,) if self.pass_mask else ()
            return run_in_regions(self.blocks, x, *rest, **self.recompute)
        for block in self.blocks:
            x = block(x, visible)
        return x


def build():
    return Net(False), {"images": torch.randn(4, 3, 16, 16)}


def build_fixed():
    return Net(True), {"images": torch.randn(4, 3, 16, 16)}
