"""Routes module calls, checkpoints, custom Functions and backward passes through the active probe.

Each is changed at a level that also reaches code which imported it earlier. With no active probe,
torch behaves as before.
"""

import functools
import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint
from torch import nn
from torch.autograd import Function, Variable
from torch.autograd.function import BackwardCFunction

if TYPE_CHECKING:
    from gradparity.probe import Probe

active: "Probe | None" = None


def _module_calls() -> None:
    plain = nn.Module.__call__

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        index = active.modules.get(id(module)) if active else None
        if active is None or index is None:
            return plain(module, *args, **kwargs)
        recorder = active.recorder
        recorder.enter(index)
        try:
            result = plain(module, *args, **kwargs)
        except BaseException:
            recorder.leave(True)
            raise
        recorder.leave(False)
        return result

    nn.Module.__call__ = call


def _checkpoints() -> None:
    """Subjects import `checkpoint` by name, so the function itself gets another body."""
    function = inspect.unwrap(torch.utils.checkpoint.checkpoint)
    plain = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    plain.__kwdefaults__ = function.__kwdefaults__
    function.__signature__ = inspect.signature(plain)
    names = ["preserve_rng_state", *plain.__kwdefaults__]

    def route(function: Any, *args: Any, **kwargs: Any) -> Any:
        if active is None:
            return plain(function, *args, **kwargs)
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        return active.checkpoint(
            lambda *given, **chosen: plain(*given, **chosen, **kwargs), function, args, kwargs, options
        )

    function.__globals__["_gradparity_route"] = route
    function.__code__ = (lambda *args, **kwargs: globals()["_gradparity_route"](*args, **kwargs)).__code__


def _checkpoints_and_decorators() -> None:
    """Where `checkpoint` is also a decorator, both of its forms end in one private function."""
    plain = torch.utils.checkpoint._checkpoint_impl

    def route(function: Any, args: Any, kwargs: dict[str, Any], **options: Any) -> Any:
        if active is None:
            return plain(function, args, kwargs, **options)
        return active.checkpoint(
            lambda run, *given, **chosen: plain(run, given, kwargs, **chosen), function, args, kwargs, options
        )

    torch.utils.checkpoint._checkpoint_impl = route


def _functions() -> None:
    plain = inspect.getattr_static(Function, "apply")

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if active is None:
            return plain.__get__(None, cls)(*args, **kwargs)
        return active.function(cls, plain.__get__(None, cls), args, kwargs)

    def routed(backward: Any) -> Any:
        return lambda ctx, *grads: (
            active.function_backward(backward, ctx, grads) if active else backward(ctx, *grads)
        )

    Function.apply = classmethod(apply)
    for name in {"apply", "apply_boxed"} & set(vars(BackwardCFunction)):
        setattr(BackwardCFunction, name, routed(getattr(BackwardCFunction, name)))


class _Engine:
    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        run = self.plain.run_backward
        return active.backward(run, args, kwargs) if active else run(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)


@functools.cache
def install() -> None:
    _module_calls()
    if hasattr(torch.utils.checkpoint, "_checkpoint_impl"):
        _checkpoints_and_decorators()
    else:
        _checkpoints()
    _functions()
    Variable._execution_engine = _Engine(Variable._execution_engine)
