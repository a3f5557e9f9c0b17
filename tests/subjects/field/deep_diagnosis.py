"""Batch norm is updated twice, in 120 layers and in 12: for timing diagnosis."""

import torch
from scaffold import Block, Net
from torch import nn


def deep(depth):
    return Net(lambda: nn.Sequential(nn.BatchNorm1d(8), Block()), depth=depth), (torch.randn(2, 8, 8),)


def build():
    return deep(120)


def build_12():
    return deep(12)
