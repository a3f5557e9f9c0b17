"""Healthy. Batch norm is frozen with eval(), as in fine-tuning."""

import torch
from scaffold import Block, Net, batch
from torch import nn


def build():
    model = Net(lambda: nn.Sequential(nn.BatchNorm1d(32), Block()))
    for block in model.blocks:
        block[0].eval()
    return model, batch()


def build_timm():
    import timm

    model = timm.create_model("test_resnet")
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
    return model, (torch.randn(2, 3, 32, 32),)
