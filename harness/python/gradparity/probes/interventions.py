"""The changes that a trial can make to one call of a checkpoint."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from gradparity.common.subject import Unsupported
from gradparity.common.tensors import direct_tensors


def _each_direct(change: Callable[[Tensor], Tensor], values: Any) -> Any:
    with torch._C.DisableTorchFunction():
        if type(values) is tuple:
            return tuple(change(value) if isinstance(value, Tensor) else value for value in values)
        return change(values) if isinstance(values, Tensor) else values


def copies(values: Any) -> Any:
    """Of a Function's arguments or results."""
    return _each_direct(Tensor.clone, values)


def with_input_requiring_grad(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Like enable_input_require_grads(): makes the first floating input require a gradient."""
    first = next((arg for arg in direct_tensors(args) if arg.is_floating_point()), None)
    if first is None or first.requires_grad:
        return args
    return tuple(first.detach().requires_grad_() if arg is first else arg for arg in args)


def with_grad_enabled(forward: Callable[[], Any]) -> Any:
    """Runs a reentrant region's forward as its recomputation will run, and drops the graph."""
    with torch.enable_grad():
        return _each_direct(Tensor.detach, forward())


def set_use_reentrant(options: dict[str, Any], reentrant: bool, kwargs: dict[str, Any]) -> None:
    """Changes use_reentrant alone."""
    if reentrant and options.get("use_reentrant") is False:
        no_context = getattr(torch.utils.checkpoint, "noop_context_fn", None)
        if kwargs or options.get("debug") or options.get("context_fn", no_context) is not no_context:
            raise Unsupported(
                "its regions take keyword arguments or a context_fn, which use_reentrant=True refuses"
            )
    options["use_reentrant"] = reentrant
