"""A model overrides its base class's checkpointing setter with an older signature than the enable method
calls. Follows tianweiy/CausVid#63."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class LibraryModel(nn.Module):
    checkpoint_function = None

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        function = partial(checkpoint, **gradient_checkpointing_kwargs)
        self._set_gradient_checkpointing(enable=True, gradient_checkpointing_func=function)

    def _set_gradient_checkpointing(self, enable, gradient_checkpointing_func):
        self.checkpoint_function = gradient_checkpointing_func if enable else None


class Denoiser(LibraryModel):
    def __init__(self):
        super().__init__()
        self.patch = nn.Conv3d(4, 16, (1, 2, 2), stride=(1, 2, 2))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(3)
        )

    def forward(self, video):
        x = self.patch(video).flatten(2).mT
        for block in self.blocks:
            x = x + (self.checkpoint_function(block, x) if self.checkpoint_function else block(x))
        return x


class VideoDenoiser(Denoiser):
    def _set_gradient_checkpointing(self, module, value=False):
        self.checkpoint_function = partial(checkpoint, use_reentrant=False) if value else None


def build():
    return VideoDenoiser(), {"video": torch.randn(2, 4, 3, 6, 6)}


def build_fixed():
    return Denoiser(), {"video": torch.randn(2, 4, 3, 6, 6)}
