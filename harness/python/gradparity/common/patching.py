"""For patches of torch's functions, which must also reach code that has imported them by name."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import torch._dynamo

# True only in code that Dynamo is tracing, where a patch must do what the original does.
is_traced: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool)
# Before torch 2.6, Dynamo has no way to force eager mode for a while, so it is turned off for good.
CAN_COMPILE = hasattr(torch._dynamo.eval_frame, "_callback_from_stance")


def uncompiled(function: Callable[..., Any]) -> Any:
    """For a patch that a compiled function may call. Dynamo would take up each frame below it."""
    return torch._dynamo.disable(function) if CAN_COMPILE else function


def copy_of(function: Any) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def replace_body(function: Any, route: Callable[..., Any]) -> None:
    function.__signature__ = inspect.signature(function)
    function.__defaults__ = None
    function.__kwdefaults__ = {"_gradparity_route": route}
    function.__code__ = (
        lambda *args, _gradparity_route, **kwargs: _gradparity_route(*args, **kwargs)
    ).__code__
