"""A diffusers model with a loss of its own: gradparity run examples/diffusers_model.py"""

from typing import Any

import torch
from diffusers import UNet2DConditionModel
from torch import Tensor, nn


def batch(index: int) -> dict[str, Tensor]:
    return {
        "noisy": torch.randn(2, 4, 8, 8),
        "noise": torch.randn(2, 4, 8, 8),
        "time": torch.randint(1000, (2,)),
        "text": torch.randn(2, 5, 16),
    }


def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    predicted = model(batch["noisy"], batch["time"], batch["text"]).sample
    return nn.functional.mse_loss(predicted.float(), batch["noise"].float())


def build() -> dict[str, Any]:
    model = UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=16,
        dropout=0.1,
    )
    return {"model": model, "batches": batch, "loss": loss}
