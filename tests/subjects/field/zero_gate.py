"""One faulty region sits behind a gate that is zero until the first update."""

import torch
from scaffold import Block, Net, batch
from torch import nn


class Side(Block):
    def forward(self, x):
        return self.scale * self.branch(x)


class Gated(Net):
    after = 1.0

    def __init__(self):
        super().__init__(depth=6)
        self.side, self.gate = Side(), nn.Parameter(torch.zeros(()))

    def body(self, hidden):
        hidden = super().body(hidden)
        self.side.scale = 0.25
        side = self.run(self.side, hidden)
        self.side.scale = self.after
        return hidden + self.gate.tanh() * side


def build():
    return Gated(), batch()


def build_fixed():
    model, inputs = build()
    model.after = 0.25
    return model, inputs
