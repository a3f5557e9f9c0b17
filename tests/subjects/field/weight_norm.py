"""Healthy. weight_norm leaves each normalised weight on its module, and those are no activations."""

import torch
from scaffold import Block, Net
from torch import nn


def normalised():
    block = Block(width=64)
    nn.utils.weight_norm(block.up), nn.utils.weight_norm(block.down)
    return block


def build():
    return Net(normalised, width=64), (torch.randn(2, 16, 8),)


def build_larger_batch():
    return Net(normalised, width=64), (torch.randn(8, 128, 8),)
