"""BART with a checkpoint around each layer's call, so that the layer's hooks run inside it.

transformers 5.17 checkpoints in this way. 5.27 checkpoints `forward`, and leaves the hooks outside.
"""

from functools import partial

from gradparity.known import bart
from torch import nn


def _call(self, *args, **kwargs):
    if not self.gradient_checkpointing:
        return nn.Module.__call__(self, *args, **kwargs)
    return self._gradient_checkpointing_func(partial(nn.Module.__call__, self, **kwargs), *args)


def build():
    made = bart.build()
    stacks = made["model"].model
    for layer in (*stacks.encoder.layers, *stacks.decoder.layers):
        cls = type(layer)
        layer.__class__ = type(cls.__name__, (cls,), {"__call__": _call})
        # Only the outermost wrapper of forward checkpoints, and this one is no longer it.
        type(layer).forward = lambda self, *args, plain=cls.forward, **kwargs: plain(self, *args, **kwargs)
    return made
