"""A hand-written checkpoint on saved-tensor hooks keeps what it recomputes until the whole graph
goes, so the peak in backward is that of no checkpointing."""

import torch
from scaffold import Stack, mlp, twins


def recompute_later(block, x, release, pool):
    store, count = {}, [0]
    pool.append(store)

    def pack(_):
        count[0] += 1
        return count[0] - 1

    def unpack(index):
        if not store:

            def keep(tensor):
                store[len(store)] = tensor.detach()

            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
                block(x.detach().requires_grad_(x.requires_grad))
        return store.pop(index) if release else store[index]

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return block(x)


class Model(Stack):
    on = False

    def make_blocks(self):
        return [mlp() for _ in range(8)]

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
        self.on = True

    def forward(self, x):
        h, self.pool = self.stem(x), []
        for block in self.blocks:
            h = h + (recompute_later(block, h, self.fixed, self.pool) if self.on else block(h))
        return h.square().mean()


build, build_fixed = twins(Model)
