"""One block runs in two selective regions under autocast. The second finds its weights in the cast
cache in the forward, and has to cast them in the recomputation."""

from functools import partial

import torch
from scaffold import Base, mlp
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


class Model(Base):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.blocks = nn.ModuleList(mlp() for _ in range(2))

    def forward(self, x):
        h = self.stem(x)
        for block in [*self.blocks, *self.blocks]:
            if self.fixed:
                torch.clear_autocast_cache()
            if self.options:
                contexts = partial(create_selective_checkpoint_contexts, policy)
                h = h + checkpoint(block, h, use_reentrant=False, context_fn=contexts)
            else:
                h = h + block(h)
        return h.float().square().mean()


def policy(ctx, op, *args, **kwargs):
    keep = op in (torch.ops.aten._to_copy.default,) and args[0].dim() == 2
    return CheckpointPolicy.MUST_SAVE if keep else CheckpointPolicy.PREFER_RECOMPUTE


def build():
    return Model(fixed=False), {"x": torch.randn(8, 12, 8)}


def build_fixed():
    return Model(fixed=True), {"x": torch.randn(8, 12, 8)}
