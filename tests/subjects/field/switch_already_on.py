"""The checkpointed path drops the mask, and the model arrives with checkpointing on."""

import torch
from scaffold import Block, Net


class Masked(Block):
    def forward(self, x, mask=1.0):
        return x + mask * self.branch(x)


class Dropping(Net):
    drops = True

    def forward(self, x, mask):
        hidden = self.stem(x)
        for block in self.blocks:
            hidden = self.run(block, hidden) if self.options and self.drops else self.run(block, hidden, mask)
        return hidden.square().mean()


def build_plain():
    return Dropping(Masked), (torch.randn(4, 32, 8), torch.rand(4, 32, 1).round())


def build():
    model, inputs = build_plain()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return model, inputs


def build_fixed():
    model, inputs = build()
    model.drops = False
    return model, inputs
