"""Two experts have equal scores up to the order of a sum, which varies from run to run as on a GPU.
The replay sends other tokens to each expert. The twin routes outside the region."""

import copy
import random

import torch
from scaffold import Stack, mlp, twins
from torch import nn


def unordered_sum(terms):
    order = list(range(terms.shape[-1]))
    random.SystemRandom().shuffle(order)
    total = 0
    for index in order:
        total = total + terms[..., index]
    return total


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        first = mlp()
        self.experts = nn.ModuleList([first, copy.deepcopy(first)])
        self.register_buffer("centre", torch.randn(16))

    def route(self, x):
        terms = x.detach() * self.centre
        return unordered_sum(terms) > unordered_sum(terms)

    def forward(self, x, choice=None):
        choice = self.route(x) if choice is None else choice
        out = torch.zeros_like(x)
        for expert, rows in zip(self.experts, (choice, ~choice)):
            out[rows] = expert(x[rows]).to(out.dtype)
        return out


class Model(Stack):
    def make_blocks(self):
        return [Experts() for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h, block.route(h) if self.fixed else None)
        return h.square().mean()


build, build_fixed = twins(Model)
