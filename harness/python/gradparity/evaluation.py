"""One side of `gradparity port`: takes the given weights and batch, runs once and records."""

import copy
import functools
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradparity._engine import Evaluation
from gradparity.common.errors import delegate
from gradparity.common.subject import Subject
from gradparity.common.tensors import tensors_in, view
from gradparity.modes import switches
from gradparity.modes.float64 import Float64, widen
from gradparity.probes.outline import describe
from gradparity.subjects import batches, objective


def _exported(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    with torch._C.DisableTorchFunction():
        least = torch.float32 if tensor.is_floating_point() else torch.int64
        return view(tensor.detach().to(torch.promote_types(tensor.dtype, least)))


def _imported(given: tuple[memoryview, str, list[int]], dtype: torch.dtype) -> Tensor:
    tensor = torch.from_numpy(np.frombuffer(given[0], given[1]).reshape(given[2]))
    return (torch.view_as_complex(tensor) if dtype.is_complex else tensor).to(dtype, copy=True)


def _state(model: nn.Module) -> dict[str, Tensor]:
    """Under each of its names, what a saved model would hold."""
    state = dict(model.named_parameters(remove_duplicate=False))
    for path, module in model.named_modules(remove_duplicate=False):
        for name, buffer in module.named_buffers(path, recurse=False):
            if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                state[name] = buffer
    return state


def _survey(subject: Subject, seen: Evaluation) -> None:
    config = getattr(subject.model, "config", None)
    if config is not None and hasattr(config, "model_type") and hasattr(config, "to_json_string"):
        seen.model_type, seen.config = config.model_type, config.to_json_string(use_diff=False)
    describe(subject.model, seen)
    first: dict[int, str] = {}
    for name, tensor in _state(subject.model).items():
        if first.setdefault(id(tensor), name) == name:
            seen.weight(name, isinstance(tensor, nn.Parameter), _exported(tensor))
        else:
            seen.tie(name, first[id(tensor)])
    for path, tensor in tensors_in(subject.batches[0]):
        seen.input(path, _exported(tensor), str(tensor.dtype).removeprefix("torch."), tensor.requires_grad)


def _batch(subject: Subject, inputs: dict[str, Tensor]) -> Any:
    """The subject's own batch with the given tensors, and a mapping with no others."""
    own = batches.batch(subject, 0, lambda tensor: tensor)
    memo: dict[int, Any] = {id(module): module for module in subject.model.modules()}
    paths = dict(tensors_in(own))
    batch = copy.deepcopy(own, memo | {id(paths[path]): inputs[path] for path in paths if path in inputs})
    if not isinstance(batch, Mapping):
        return batch
    kept = {key: value for key, value in batch.items() if not isinstance(value, Tensor)}
    return kept | {key: value for key, value in inputs.items() if key in batch or key not in paths}


def _floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _record(seen: Evaluation, path: str, entering: bool, tensor: Tensor | None) -> None:
    index = seen.boundary(path, entering, _exported(tensor))
    if tensor is not None and tensor.requires_grad:
        tensor.register_hook(lambda gradient: seen.boundary_gradient(index, _exported(gradient)))


def _enter(seen: Evaluation, path: str, _: nn.Module, args: Any, kwargs: Any) -> Any:
    first = next(filter(_floating, (*args, *kwargs.values())), None)
    # Use a view, so that its gradient is this module's contribution alone.
    own = first.view_as(first) if first is not None and first.requires_grad and not first.is_sparse else first
    _record(seen, path, True, own)
    return tuple(own if v is first else v for v in args), {
        k: own if v is first else v for k, v in kwargs.items()
    }


def _leave(seen: Evaluation, path: str, _: nn.Module, args: Any, output: Any) -> None:
    _record(seen, path, False, next((tensor for _, tensor in tensors_in(output) if _floating(tensor)), None))


def _forward(subject: Subject, batch: Any, seen: Evaluation) -> dict[str, Tensor]:
    hooks = []
    for path, module in list(subject.model.named_modules())[1:]:
        hooks.append(
            module.register_forward_pre_hook(functools.partial(_enter, seen, path), with_kwargs=True)
        )
        hooks.append(module.register_forward_hook(functools.partial(_leave, seen, path), always_call=True))
    outputs = objective.outputs(delegate(subject.loss or objective.call, subject.model, batch))
    for hook in hooks:
        hook.remove()
    return {
        path or ("loss" if tensor.numel() == 1 else "output"): torch.view_as_real(tensor)
        if tensor.is_complex()
        else tensor
        for path, tensor in outputs.items()
    }


def evaluate(subject: Subject, given: dict[str, Any], seen: Evaluation) -> None:
    if given["survey"]:
        return _survey(subject, seen)
    model, wide = subject.model, given["float64"]
    inputs = {}
    for name, values, dtype, requires_grad in given["inputs"]:
        tensor = _imported(values, getattr(torch, dtype))
        inputs[name] = (widen(tensor) if wide else tensor).requires_grad_(requires_grad)
    batch = _batch(subject, inputs)
    if wide:
        model._apply(widen)
        torch.set_default_dtype(torch.float64)
    state = _state(model)
    for name, values in given["weights"].items():
        state[name].detach().copy_(_imported(values, state[name].dtype))
    switches.switch_off(model.eval())

    with Float64() if wide else nullcontext():
        outputs = _forward(subject, batch, seen)
        for name, output in outputs.items():
            seen.output(name, _exported(output))
        roots = [(outputs[name], values) for name, values in given["output_gradients"].items()]
        terms = [
            (out.flatten() * _imported(values, out.dtype)).sum() for out, values in roots if out.requires_grad
        ]
        if terms:
            delegate(torch.autograd.backward, terms)
    trained = [(f"input {name}", tensor) for name, tensor in inputs.items() if tensor.requires_grad]
    if roots:
        for name, tensor in (*model.named_parameters(), *trained):
            seen.gradient(name, _exported(tensor.grad))
