"""Turns off a checkpoint that is a custom Function or is made of hooks. The engine decides when."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx

from gradparity.common import frames
from gradparity.common.errors import delegate


@contextlib.contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def saved_tensor_hooks_off() -> Iterator[None]:
    """Ignores saved-tensor hooks, so that a checkpoint built on them has nothing to recompute."""
    with (
        _replaced(torch._C._autograd, "_push_saved_tensors_default_hooks", lambda *_: None),
        _replaced(torch._C._autograd, "_pop_saved_tensors_default_hooks", lambda: None),
    ):
        yield


def _drop_cache(layer: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    """Does what a transformers module does to its arguments once it is told to checkpoint."""
    is_layer = any(cls.__name__ == "GradientCheckpointingLayer" for cls in type(layer).__mro__)
    names = ["cache", "past_key_values", "past_key_value", "layer_past"] if is_layer else []
    dropped = {name: None for name in names if name in kwargs}
    return args, kwargs | dropped | ({"use_cache": False} if kwargs.get("use_cache") else {})


def turn_kv_cache_off(model: torch.nn.Module) -> None:
    for module in model.modules():
        if hasattr(getattr(module, "config", None), "use_cache"):
            module.config.use_cache = False
        if hasattr(module, "gradient_checkpointing"):
            module.register_forward_pre_hook(_drop_cache, with_kwargs=True)


def _called_by(frame: FrameType | None, forward: CodeType) -> bool:
    """Whether the code that is running belongs to `forward` or its decorators, and not to what it calls."""
    while frame is not None and frame.f_code is not delegate.__code__:
        if frame.f_code is not forward and frames.is_subject(frame.f_code.co_filename):
            return False
        if frame.f_code.co_filename.endswith("/torch/nn/modules/module.py"):
            return False
        frame = frame.f_back
    return frame is not None and frame.f_back is not None and frame.f_back.f_code is inline.__code__


def inline(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any], ignore_inner_no_grad: bool) -> Any:
    """Runs a custom Function's forward as ordinary code, so that autograd records it.

    Its own `no_grad` and `detach` do nothing, since they would leave no graph.
    """
    context = FunctionCtx()
    context.needs_input_grad = tuple(isinstance(given, Tensor) and given.requires_grad for given in args)
    takes_context = getattr(cls, "setup_context", None) is getattr(Function, "setup_context", None)
    forward = inspect.unwrap(cls.forward).__code__
    plain_set_grad_enabled, plain_detach = torch._C._set_grad_enabled, Tensor.detach

    def set_grad_enabled(enabled: bool) -> None:
        if enabled or not (ignore_inner_no_grad or _called_by(sys._getframe(1), forward)):
            plain_set_grad_enabled(enabled)

    def detach(tensor: Tensor) -> Tensor:
        return tensor if sys._getframe(1).f_code is forward else delegate(plain_detach, tensor)

    with contextlib.ExitStack() as stack:
        if torch.is_grad_enabled():
            stack.enter_context(_replaced(torch._C, "_set_grad_enabled", set_grad_enabled))
            stack.enter_context(_replaced(Tensor, "detach", detach))
        return delegate(cls.forward, *([context] if takes_context else []), *args, **kwargs)
