"""Gradient caching: chunks are embedded without a graph, and again from a hook on the loss, with
checkpointed blocks. The second embedding does not rewind the generator. The twin does."""

import torch
from scaffold import Stack, mlp, stack_batch
from torch import nn


class Model(Stack):
    def make_blocks(self):
        return [nn.Sequential(mlp(), nn.Dropout(0.2)) for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h)
        return h.mean(1)


def contrast(z):
    return nn.functional.cross_entropy(z[:4] @ z[4:].T, torch.arange(4))


def loss(model, batch):
    chunks = batch["x"].split(2)
    if not model.options:
        return contrast(torch.cat([model(chunk) for chunk in chunks]))
    states, parts = [], []
    with torch.no_grad():
        for chunk in chunks:
            states.append(torch.get_rng_state())
            parts.append(model(chunk))
    z = torch.cat(parts).requires_grad_()
    value = contrast(z)
    (cached,) = torch.autograd.grad(value, z)

    def second_pass(scale):
        for chunk, state, grad in zip(chunks, states, cached.split(2)):
            with torch.enable_grad(), torch.random.fork_rng(devices=[]):
                if model.fixed:
                    torch.set_rng_state(state)
                model(chunk).backward(grad * scale)

    value = value.detach().requires_grad_()
    value.register_hook(second_pass)
    return value


def make(fixed):
    return {"model": Model(fixed), "inputs": stack_batch(), "loss": loss}


def build():
    return make(fixed=False)


def build_fixed():
    return make(fixed=True)
