"""One block runs in two selective regions under autocast. The second finds its weights in the cast
cache in the forward, and has to cast them in the recomputation."""

from functools import partial

import torch
from scaffold import Stack, mlp, twins
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


class Model(Stack):
    def make_blocks(self):
        return [mlp() for _ in range(2)]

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


build, build_fixed = twins(Model)
