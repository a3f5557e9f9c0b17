"""Tells the engine a model's modules and parameters."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from gradparity._engine import Evaluation, Recorder

SIGNIFICANDS = {torch.bfloat16: 8, torch.float16: 11, torch.float32: 24, torch.float64: 53}
SIGNIFICANDS |= {torch.complex64: 24, torch.complex128: 53}


def _kind_of_class(cls: type) -> str:
    forward = inspect.getattr_static(cls, "forward")  # getattr raises on a scripted class.
    if forward is nn.Linear.forward or cls.__name__ == "Conv1D":
        return "linear"
    if issubclass(cls, nn.Linear):
        return "custom-linear"
    if forward in (nn.Conv1d.forward, nn.Conv2d.forward):
        return "convolution"
    if issubclass(cls, nn.ModuleList | nn.ModuleDict):
        return "list"
    return "sequence" if issubclass(cls, nn.Sequential) else "other"


def _kind(module: nn.Module, of_class: str, head: nn.Module | None) -> str:
    if module is head and of_class.endswith("linear"):
        return "head"
    return "other" if of_class == "convolution" and module.groups != 1 else of_class


def _head(model: nn.Module) -> nn.Module | None:
    try:
        return model.get_output_embeddings()
    except (AttributeError, NotImplementedError):
        return None


def describe(model: nn.Module, recorder: Recorder | Evaluation) -> None:
    head = _head(model)
    named = list(model.named_modules())
    kinds = {cls: _kind_of_class(cls) for cls in {type(module) for _, module in named}}
    modules = [
        (path, type(module).__name__, _kind(module, kinds[type(module)], head)) for path, module in named
    ]
    parameters = [
        (name, 0 if nn.parameter.is_lazy(param) else param.numel(), SIGNIFICANDS.get(param.dtype, 0))
        for name, param in model.named_parameters()
    ]
    recorder.describe(modules, parameters)


def config_text(model: nn.Module) -> str:
    """As JSON, for a `config` from transformers or diffusers, or a dataclass. Empty for any other."""
    config: Any = getattr(model, "config", None)
    if hasattr(config, "model_type") and hasattr(config, "to_json_string"):
        return str(config.to_json_string(use_diff=False))
    if dataclasses.is_dataclass(config):
        config = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if not isinstance(config, Mapping):
        return ""
    return (
        json.dumps(dict(config), indent=2, skipkeys=True, default=lambda value: type(value).__name__) + "\n"
    )
