"""A small Llama, and its twin with a fault that only tiny gradients show."""

import random
from typing import Any

from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

from .tokens import VOCABULARY, subject


def build() -> dict[str, Any]:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=VOCABULARY, attention_dropout=0.1, use_cache=False, **sizes)
    return subject(LlamaForCausalLM(config))


class FaintBranch(nn.Module):
    """Draws its gain from a generator whose state checkpointing does not restore."""

    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, hidden: Tensor) -> Tensor:
        return self.branch(hidden) * (1e-9 * random.uniform(0.5, 1.5))


def planted() -> dict[str, Any]:
    made = build()
    layer = made["model"].model.layers[0]
    layer.mlp = FaintBranch(layer.mlp)
    return made
