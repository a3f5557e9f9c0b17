"""Runs a porter's function from the reference's state dict to the port's, under autograd."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradparity._engine import Evaluation, Given
from gradparity.common.errors import delegate
from gradparity.common.subject import BadSubject
from gradparity.modes.float64 import Float64, widen
from gradparity.port.exchange import exported, imported


class _KeepsTheGraph(TorchFunctionMode):
    """Such a function is written to copy weights, and so is free with `detach` and `no_grad`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in ("detach", "detach_", "data", "requires_grad_"):
            return args[0]
        with torch.enable_grad():
            return args[0].clone() if name == "__deepcopy__" else func(*args, **(kwargs or {}))


def _sources(tensor: Tensor, names: dict[int, str]) -> list[str]:
    nodes = [tensor.grad_fn] if tensor.grad_fn else []
    visited = set(nodes)
    for node in nodes:
        further = [each for each, _ in node.next_functions if each is not None and each not in visited]
        visited.update(further)
        nodes += further
    leaves = [id(node.variable) for node in nodes if hasattr(node, "variable")]
    return sorted({names[leaf] for leaf in leaves if leaf in names})


def convert(function: Callable[..., Any], given: Given, seen: Evaluation) -> None:
    wide = given.float64
    leaves = {
        name: widen(imported(values)) if wide else imported(values) for name, values in given.weights.items()
    }
    trained = {name: leaf.requires_grad_() for name, leaf in leaves.items() if leaf.is_floating_point()}
    # Clones, which the function may edit in place. Each name of a tied weight gets one, as from a file.
    names = {name: name for name in leaves} | given.tied
    state = {name: leaves[first].clone() for name, first in names.items()}
    if wide:
        torch.set_default_dtype(torch.float64)
    with _KeepsTheGraph(), Float64() if wide else nullcontext():
        converted = delegate(function, state)
    if not isinstance(converted, Mapping):
        raise BadSubject(f"--convert: the function must return a state dict, not {type(converted).__name__}")
    converted = {str(name): value for name, value in converted.items() if isinstance(value, Tensor)}
    if not given.steps:
        by_identity = {id(leaf): name for name, leaf in trained.items()}
        seen.sources = {name: _sources(tensor, by_identity) for name, tensor in converted.items()}
        for name, tensor in converted.items():
            seen.weight(name, True, exported(tensor, wide))
    for step in given.steps:
        seen.begin_step()
        seeds = {
            name: values for name, values in step.output_gradients.items() if converted[name].requires_grad
        }
        # One at a time, so that the port's gradients are never all in memory.
        for name, values in seeds.items():
            tensor = converted[name]
            delegate(tensor.backward, imported(values, tensor.dtype).view(tensor.shape), retain_graph=True)
        for name, leaf in trained.items():
            seen.gradient(name, exported(leaf.grad, wide))
            leaf.grad = None
