"""Only the third of the three given batches reaches the fault."""

import torch
from scaffold import Block, Net
from torch.utils.checkpoint import checkpoint


class Hasty(Net):
    limit = 64

    def run(self, block, x):
        if not self.options:
            return block(x)
        return checkpoint(block, x, preserve_rng_state=x.shape[1] <= self.limit, **self.options)


def build():
    return {"model": Hasty(lambda: Block(0.3)), "batches": [(torch.randn(4, n, 8),) for n in (16, 32, 128)]}


def build_fixed():
    subject = build()
    subject["model"].limit = 10**9
    return subject
