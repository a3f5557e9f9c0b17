"""A checkpointed neck returns its feature maps in a dataclass, and only the head after it learns. Follows
pytorch/pytorch#124725."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


@dataclass
class Pyramid:
    fine: torch.Tensor
    coarse: torch.Tensor


class Neck(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(8, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, 8, 1))
        self.coarse = nn.Sequential(nn.Conv2d(8, 32, 3, stride=2), nn.GELU(), nn.Conv2d(32, 8, 1))

    def forward(self, x, as_tuple):
        fine = self.fine(x)
        coarse = self.coarse(fine)
        if as_tuple:
            return fine, coarse
        return Pyramid(fine, coarse)


class Net(nn.Module):
    def __init__(self, as_tuple):
        super().__init__()
        self.as_tuple, self.recompute = as_tuple, None
        self.stem, self.neck, self.head = nn.Conv2d(3, 8, 3, padding=1), Neck(), nn.Linear(16, 5)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, images):
        x = self.stem(images)
        if self.recompute:
            maps = checkpoint(self.neck, x, self.as_tuple, **self.recompute)
        else:
            maps = self.neck(x, self.as_tuple)
        if self.as_tuple:
            maps = Pyramid(*maps)
        return self.head(torch.cat([maps.fine.mean((2, 3)), maps.coarse.mean((2, 3))], 1))


def build():
    return Net(False), {"images": torch.randn(4, 3, 12, 12)}


def build_fixed():
    return Net(True), {"images": torch.randn(4, 3, 12, 12)}
