"""A small BART, and two ways in which a weight is used twice in one step."""

from typing import Any

from torch import Tensor, nn
from transformers import BartConfig, BartForConditionalGeneration

from .tokens import VOCABULARY, subject


def build() -> dict[str, Any]:
    stack = {"attention_heads": 4, "ffn_dim": 64}
    sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in stack.items()}
    sizes |= {"encoder_layers": 2, "decoder_layers": 1}
    config = BartConfig(
        vocab_size=VOCABULARY, d_model=32, max_position_embeddings=16, use_cache=False, **sizes
    )
    return subject(BartForConditionalGeneration(config))


def shared() -> dict[str, Any]:
    made = build()
    made["model"].model.decoder.layers[0].fc1.weight = made["model"].model.encoder.layers[0].fc1.weight
    return made


def regularised() -> dict[str, Any]:
    def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
        decay = sum(layer.fc1.weight.square().sum() for layer in model.model.encoder.layers)
        return model(**batch).loss + 0.01 * decay

    return {**build(), "loss": loss}
