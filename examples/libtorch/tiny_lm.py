"""The original of tiny_lm.cpp. Its `layers` are the port's `blocks`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, WIDTH = 50, 16


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        inner = functional.gelu(self.up(self.norm(x)))
        return x + functional.dropout(self.down(inner), 0.1, self.training)


class TinyLm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(3)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(ids)))


def build() -> tuple[nn.Module, tuple[Tensor]]:
    return TinyLm(), (torch.randint(VOCABULARY, (4, 12)),)
