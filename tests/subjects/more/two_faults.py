"""Models with two faults each. A comment marks the line of each, with its cause."""

import random

import numpy as np
from scaffold import Stack, stack_batch
from torch import nn

GENERATOR = np.random.default_rng(0)


def subject(model_class):
    return lambda: (model_class(), stack_batch())


@subject
class TwoGenerators(Stack):
    def noisy(self, block, h):
        h = block(h * random.uniform(0.5, 1.5))  # fault: rng-not-replayed
        return (h * GENERATOR.uniform(0.5, 1.5)).tanh()  # fault: rng-not-replayed

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(self.noisy, block, h)
        return h.square().mean()


@subject
class FrozenAndRandom(Stack):
    def __init__(self):
        super().__init__()
        self.stem.requires_grad_(False)
        self.head = nn.Linear(16, 1)

    def noisy(self, block, h):
        return block(h * random.uniform(0.5, 1.5))  # fault: rng-not-replayed

    def forward(self, x):
        h = self.stem(x)  # fault: frozen-inputs
        for block in self.blocks:
            h = h + self.run(self.noisy, block, h)
        return self.head(h).square().mean()


@subject
class TwoSettings(Stack):
    gain = shift = 1.0

    def scaled(self, block, h):
        return block(h * self.gain + self.shift)

    def forward(self, x):
        self.gain = self.shift = 2.0
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(self.scaled, block, h)
        self.gain = 1.0  # fault: context-lost
        self.shift = 0.0  # fault: context-lost
        return h.square().mean()


@subject
class InAndOutUnseen(Stack):
    def forward(self, x):
        memory = h = self.stem(x).tanh()
        penalties = []

        def layer(block, h):
            penalties.append(h.square().mean())  # fault: hidden-tensor
            return block(h) * memory

        for block in self.blocks:
            h = h + self.run(layer, block, h)  # fault: hidden-tensor
        return h.square().mean() + sum(penalties)
