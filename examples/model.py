"""A model of your own, as gradparity takes it: gradparity run examples/model.py"""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(100, 32)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(2))
        self.head = nn.Linear(32, 100)
        self.checkpointing: dict[str, bool] | None = None

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs: dict[str, bool]) -> None:
        self.checkpointing = gradient_checkpointing_kwargs

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.embed(ids)
        # Without this line, reentrant checkpointing fails under LoRA, which freezes the embedding.
        hidden.requires_grad_()
        for block in self.blocks:
            hidden = checkpoint(block, hidden, **self.checkpointing) if self.checkpointing else block(hidden)
        return self.head(hidden)


def build() -> tuple[nn.Module, dict[str, Tensor]]:
    return Model(), {"ids": torch.randint(100, (4, 16))}
