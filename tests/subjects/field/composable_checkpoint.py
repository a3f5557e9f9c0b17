"""torch's composable checkpoint is applied in build(), and a gain is put back before backward."""

import torch
from scaffold import Block, NetWithoutSwitch, batch


class Scaled(Block):
    def forward(self, x):
        return x + self.gain * self.branch(x)


class Resetting(NetWithoutSwitch):
    reset = True

    def forward(self, x):
        for block in self.blocks:
            block.gain = torch.tensor(2.0)
        loss = super().forward(x)
        for block in self.blocks if self.reset else ():
            block.gain = torch.tensor(1.0)
        return loss


def build_plain():
    return Resetting(Scaled), batch()


def build():
    from torch.distributed._composable import checkpoint as composable

    model, inputs = build_plain()
    for block in model.blocks:
        composable(block)
    return model, inputs


def build_fixed():
    model, inputs = build()
    model.reset = False
    return model, inputs
