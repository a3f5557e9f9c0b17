"""A timm model, through timm's own switch: gradparity run examples/timm_model.py"""

import timm
import torch
from torch import Tensor, nn


def build() -> tuple[nn.Module, tuple[Tensor]]:
    model = timm.create_model(
        "vit_tiny_patch16_224", img_size=64, depth=2, embed_dim=48, num_classes=10, drop_path_rate=0.2
    )
    return model, (torch.randn(4, 3, 64, 64),)
