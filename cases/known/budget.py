"""A compiled stack of MLPs with dropout, whose recomputation is asked for by a memory budget."""

from typing import Any

import torch
import torch._functorch.config
from torch import nn


def build() -> dict[str, Any]:
    blocks = [
        nn.Sequential(nn.Linear(16, 64), nn.Dropout(0.1), nn.GELU(), nn.Linear(64, 16)) for _ in range(2)
    ]
    torch._functorch.config.activation_memory_budget = 0.0
    return {
        "model": torch.compile(nn.Sequential(*blocks), backend="aot_eager"),
        "inputs": torch.randn(64, 16),
    }
