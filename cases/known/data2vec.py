"""Data2Vec's vision model, with each layer compiled and its own rate of stochastic depth."""

from typing import Any

import torch
from transformers import Data2VecVisionConfig, Data2VecVisionForImageClassification


def build() -> dict[str, Any]:
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3}
    model = Data2VecVisionForImageClassification(
        Data2VecVisionConfig(**sizes, image_size=32, out_indices=[1])
    )
    for layer in model.data2vec_vision.encoder.layer:
        layer.compile(backend="aot_eager")
    return {
        "model": model,
        "inputs": {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.arange(4) % 2},
    }
