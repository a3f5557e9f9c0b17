"""Healthy. context_fn sets a gain for the forward and for the recomputation."""

import contextlib

from scaffold import Block, NetWithoutSwitch, batch
from torch.utils.checkpoint import checkpoint


class Scaled(Block):
    gain, plain = 1.0, False

    @contextlib.contextmanager
    def halved(self):
        self.gain = 0.5
        try:
            yield
        finally:
            self.gain = 1.0

    def inner(self, x):
        return x + self.gain * self.branch(x)

    def forward(self, x):
        if self.plain:
            with self.halved():
                return self.inner(x)
        return checkpoint(
            self.inner, x, use_reentrant=False, context_fn=lambda: (self.halved(), self.halved())
        )


def build():
    return NetWithoutSwitch(Scaled), batch()


def build_plain():
    model, inputs = build()
    for block in model.blocks:
        block.plain = True
    return model, inputs
