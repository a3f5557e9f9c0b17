"""Recomputation advances a step counter that is no buffer, so a warm-up ends in half the time."""

import torch
from scaffold import Block, Net, batch, recomputing


class Warming(Block):
    def __init__(self, count, length, once=False):
        super().__init__()
        self.count, self.length, self.once = count, length, once

    def forward(self, x):
        if not (self.once and recomputing()):
            self.count += 1
        return x + self.branch(x) * (1.0 if self.count > self.length else 0.5)


def build():
    """A plain tensor: wrong from step 4."""
    return Net(lambda: Warming(torch.zeros(()), 6)), batch()


def build_int():
    """An int: wrong from step 51."""
    return Net(lambda: Warming(0, 100)), batch()


def build_fixed():
    return Net(lambda: Warming(torch.zeros(()), 6, once=True)), batch()
