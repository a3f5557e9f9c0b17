"""Writes the function that builds a transformers subject in a script, with its config and inputs."""

import json
import math
import os
import pprint
import re
import textwrap
from typing import Any

import torch
from torch import Tensor

from gradparity.common.source import quoted
from gradparity.subjects import hf_config

_WIDTH = 106
# As many as a case has steps.
_BATCHES = 2
_MOST_LABELS_LISTED = 200

_RANDOM_WEIGHTS = """
torch.use_deterministic_algorithms(True)  # Weights that nothing initialises are then NaN.
model = cls._from_config(config).float()
torch.use_deterministic_algorithms(False)
for name, weight in model.named_parameters():
    # A gate or a scale that starts near zero would hide the gradients of its block.
    if weight.is_floating_point() and weight.numel() and not weight.abs().max() > 1e-3:
        is_scale = weight.squeeze().dim() <= 1 and "bias" not in name
        torch.nn.init.normal_(weight, mean=0.5 if is_scale else 0.0, std=0.05)
"""


def _tensor(tensor: Tensor) -> str:
    shape, values = list(tensor.shape), tensor.flatten().tolist()
    if values and values == values[:1] * len(values):
        return f"torch.full({shape}, {values[0]}, dtype={tensor.dtype})"
    runs, counts = (part.tolist() for part in tensor.flatten().unique_consecutive(return_counts=True))
    if 4 * len(runs) < len(values):  # As in a mask.
        repeat = f"repeat_interleave(torch.tensor({counts}))"
        return f"torch.tensor({runs}, dtype={tensor.dtype}).{repeat}.view({shape})"
    return f"torch.tensor({values}, dtype={tensor.dtype}).view({shape})"


def _input(node: Any) -> str:
    """`node` is a part of a batch as the recipes describe it."""
    if isinstance(node, list):
        return f"[{', '.join(map(_input, node))}]"
    if not isinstance(node, dict):
        return repr(node)
    if "draw" in node:
        return f"torch.{node['draw']}({node['shape']})"
    if "values" in node:
        return _tensor(torch.tensor(node["values"]).to(getattr(torch, node["dtype"])).view(node["shape"]))
    return "{" + ", ".join(f"{quoted(key)}: {_input(value)}" for key, value in node.items()) + "}"


def _random_labels(key: str, node: Any) -> str:
    """A class for each pixel would fill pages, and any other classes show the same."""
    if key != "labels" or not isinstance(node, dict) or "values" not in node:
        return ""
    values = torch.tensor(node["values"])
    if values.numel() <= _MOST_LABELS_LISTED or values.min() < 0:
        return ""
    return f"torch.randint({int(values.max()) + 1}, {node['shape']}, dtype=torch.{node['dtype']})"


def _batch(nodes: dict[str, Any]) -> str:
    entries = [f"{quoted(key)}: {_random_labels(key, node) or _input(node)}," for key, node in nodes.items()]
    # Only lists of numbers are long, and those can be broken at any space.
    lines = [
        textwrap.fill(
            entry, _WIDTH - 8, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        if isinstance(node, dict) and "values" in node
        else entry
        for entry, node in zip(entries, nodes.values())
    ]
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n},"


def _settings(config: Any) -> dict[str, Any]:
    """Less those that the config's class would fill in by itself."""
    whole = hf_config.to_json(config)
    settings = hf_config.from_json(whole)
    try:
        defaults = hf_config.from_json(hf_config.to_json(type(config)()))
        short = {key: value for key, value in settings.items() if defaults.get(key, math.nan) != value}
        if hf_config.to_json(type(config).from_dict(hf_config.from_json(json.dumps(short)))) == whole:
            return short
    except Exception:  # Some classes cannot be made without arguments.
        pass
    return dict(settings)


def build_code(cls: Any, config: Any, batches: Any, source: str, pretrained: bool) -> str:
    """`source` is the folder or hub id that the weights or the model's code come from, if any."""
    place, _, revision = (source, "", "") if os.path.exists(source) else source.partition("@")
    where = f"os.path.expanduser({quoted(place)})" + (f", revision={quoted(revision)}" if revision else "")
    if cls.__module__.startswith("transformers."):
        lines = [f"from {cls.__module__} import {cls.__name__} as cls"]
    else:
        name = quoted(f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}")
        lines = [
            "from transformers.dynamic_module_utils import get_class_from_dynamic_module",
            f"cls = get_class_from_dynamic_module({name}, {where})",
        ]
    if pretrained:
        lines.append(f"model = cls.from_pretrained({where}).float()")
    else:
        settings = pprint.pformat(_settings(config), width=_WIDTH - 8, compact=True, sort_dicts=False)
        if "inf" in re.findall(r"\w+", settings) or "nan" in re.findall(r"\w+", settings):
            lines.append("from math import inf, nan")
        lines.append(f"config = cls.config_class.from_dict(\n{textwrap.indent(settings, '    ')}\n)")
        lines.append(_RANDOM_WEIGHTS.strip())
    if hasattr(cls, "set_experts_implementation"):
        lines.append('model.set_experts_implementation("eager")')
    inputs = "\n".join(_batch(json.loads(batches.recipe(index))) for index in range(_BATCHES))
    lines.append(f"batches = [\n{textwrap.indent(inputs, '    ')}\n]")
    lines.append("return model.train(), batches, None, None")
    return "\n".join(lines)
