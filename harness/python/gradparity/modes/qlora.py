"""Quantises linear layers to 4 bits with bitsandbytes, and has PEFT prepare the model for training."""

import bitsandbytes
import peft
import torch
from torch import nn

from gradparity._engine import Trial
from gradparity.common.errors import delegate
from gradparity.common.subject import Unsupported


def _in_4_bits(layer: nn.Module, dtype: torch.dtype) -> nn.Module:
    """With the settings of the QLoRA paper."""
    weight = layer.weight.data if isinstance(layer, nn.Linear) else layer.weight.data.T
    outputs, inputs = weight.shape
    quantized = bitsandbytes.nn.Linear4bit(inputs, outputs, False, dtype, quant_type="nf4", device="meta")
    quantized.weight = bitsandbytes.nn.Params4bit(weight.contiguous(), quant_type="nf4", module=quantized)
    quantized.bias = layer.bias
    return quantized.train(layer.training).to(weight.device)


def quantize(model: nn.Module, targets: list[str], trial: Trial) -> None:
    kept = set(getattr(model, "_keep_in_fp32_modules", None) or ())  # transformers leaves these as they are.
    paths = [
        path
        for path in targets
        if model.get_submodule(path).weight.dim() == 2 and kept.isdisjoint(path.split("."))
    ]
    if not paths:
        raise Unsupported("the subject calls no linear layer that could be quantised")
    dtype = getattr(torch, trial.number_format.dtype or "float32")
    for path in paths:
        parent, _, name = path.rpartition(".")
        setattr(model.get_submodule(parent), name, _in_4_bits(model.get_submodule(path), dtype))
    model.is_loaded_in_4bit = True  # As from_pretrained sets it. PEFT goes by it.
    delegate(
        peft.prepare_model_for_kbit_training,
        model,
        use_gradient_checkpointing=trial.enables and getattr(model, "supports_gradient_checkpointing", False),
        gradient_checkpointing_kwargs={"use_reentrant": trial.variant.reentrant},
    )
