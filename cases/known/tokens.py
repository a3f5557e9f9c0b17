"""What the models of the known failures share."""

from typing import Any

import torch
from torch import nn

VOCABULARY = 64


def subject(model: nn.Module, **more: Any) -> dict[str, Any]:
    def batch(index: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(3, VOCABULARY, (2, 12), generator=torch.Generator().manual_seed(index))
        return {"input_ids": ids, "labels": ids.clone()}

    return {"model": model, "batches": batch, **more}
