"""The healthy model on which `gradparity doctor` tries each axis value."""

import torch
from torch import Tensor, nn


def build() -> tuple[nn.Module, tuple[Tensor]]:
    blocks = [nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(3)]
    return nn.Sequential(nn.Linear(8, 16), *blocks), (torch.randn(8, 12, 8),)
