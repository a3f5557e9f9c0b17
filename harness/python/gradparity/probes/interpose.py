"""Routes module calls, checkpoints, custom Functions and backward passes through the active probe.

Each is changed at a level that also reaches code which imported it earlier. With no active probe,
torch behaves as before.
"""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint
from torch import nn
from torch.autograd import Function, Variable
from torch.autograd.function import BackwardCFunction

from gradparity.common.errors import delegate
from gradparity.common.patching import copy_of, is_traced, replace_body

if TYPE_CHECKING:
    from gradparity.probes.probe import Probe

active: "Probe | None" = None
# The active probe is kept here while torch.compile works.
compiling: "Probe | None" = None
# For a training script, whose forward may begin with a region. It may set `active`.
before_region: Callable[[], None] = lambda: None  # noqa: E731
# A training script shares no memory with the engine, so it has to send its progress.
report_progress: Callable[[], None] = lambda: None  # noqa: E731


def _module_calls() -> None:
    plain = nn.Module.__call__

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return plain(module, *args, **kwargs)
        index = active.modules.get(id(module)) if active else None
        if active is None or index is None:
            return delegate(plain, module, *args, **kwargs)
        recorder = active.recorder
        recorder.enter(index)
        try:
            if active.watcher.is_needed:
                with active.watch_call(index, module, args, kwargs):
                    result = delegate(plain, module, *args, **kwargs)
            else:
                result = delegate(plain, module, *args, **kwargs)
        except BaseException:
            recorder.leave(raised=True)
            raise
        recorder.leave(raised=False)
        return result

    nn.Module.__call__ = call


def _checkpoints() -> None:
    function = inspect.unwrap(torch.utils.checkpoint.checkpoint)
    plain = copy_of(function)
    names = ["preserve_rng_state", *plain.__kwdefaults__]

    def route(function: Any, *args: Any, **kwargs: Any) -> Any:
        before_region()
        if active is None:
            return delegate(plain, function, *args, **kwargs)
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        return active.checkpoint(
            lambda *given, **chosen: delegate(plain, *given, **chosen, **kwargs),
            function,
            args,
            kwargs,
            options,
        )

    replace_body(function, route)


def _composable_checkpoints() -> None:
    """The composable API never calls `checkpoint`, only the generator behind its non-reentrant form."""
    function = getattr(torch.utils.checkpoint, "_checkpoint_without_reentrant_generator", None)
    if function is None:
        return
    plain = copy_of(function)

    def route(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if active is None or active.opening or not isinstance(module, nn.Module):
            return plain(module, *args, **kwargs)
        given = inspect.signature(plain).bind(module, *args, **kwargs).arguments
        return active.composable(
            lambda run: plain(run, *args, **kwargs),
            module,
            tuple(given.get("args", ())),
            given.get("kwargs", {}),
            given.get("context_fn"),
        )

    replace_body(function, route)


def _checkpoints_and_decorators() -> None:
    """Where `checkpoint` is also a decorator, both of its forms end in one private function."""
    plain = torch.utils.checkpoint._checkpoint_impl

    def route(function: Any, args: Any, kwargs: dict[str, Any], **options: Any) -> Any:
        before_region()
        if active is None:
            return delegate(plain, function, args, kwargs, **options)
        return active.checkpoint(
            lambda run, *given, **chosen: delegate(plain, run, given, kwargs, **chosen),
            function,
            args,
            kwargs,
            options,
        )

    torch.utils.checkpoint._checkpoint_impl = route


def _functions() -> None:
    plain = inspect.getattr_static(Function, "apply")

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if active is None and any(map(callable, args)):
            before_region()
        # A compiled graph is a Function too, and is recorded as a graph.
        if active is None or cls.__module__.startswith("torch._functorch."):
            return delegate(plain.__get__(None, cls), *args, **kwargs)
        return active.function(cls, plain.__get__(None, cls), args, kwargs)

    def routed(backward: Any) -> Any:
        return lambda ctx, *grads: (
            active.function_backward(backward, ctx, grads) if active else delegate(backward, ctx, *grads)
        )

    Function.apply = classmethod(apply)
    for name in {"apply", "apply_boxed"} & set(vars(BackwardCFunction)):
        setattr(BackwardCFunction, name, routed(getattr(BackwardCFunction, name)))


class _Engine:
    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        run = self.plain.run_backward
        return active.backward(run, args, kwargs) if active else delegate(run, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)


@functools.cache
def install() -> None:
    _module_calls()
    if hasattr(torch.utils.checkpoint, "_checkpoint_impl"):
        _checkpoints_and_decorators()
    else:
        _checkpoints()
    _composable_checkpoints()
    _functions()
    Variable._execution_engine = _Engine(Variable._execution_engine)
