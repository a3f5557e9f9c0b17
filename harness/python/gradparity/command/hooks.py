"""Follows a training script through torch: its modules, backward passes, optimizers and its end.

Training begins with the first forward or backward after an optimizer has been made.
"""

import atexit
import builtins
import faulthandler
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.autograd import Variable
from torch.optim import Optimizer

from gradparity.command import gradients, models
from gradparity.command.ranks import Connection, spans_machines
from gradparity.command.training import Training
from gradparity.common.errors import delegate
from gradparity.common.patching import is_traced, uncompiled
from gradparity.probes import graphs, interpose

# A script that has run so many backward passes and made no optimizer updates its weights by hand.
_MOST_BACKWARDS_WITHOUT_OPTIMIZER = 64

_connection: Connection | None = None
_training: Training | None = None
_has_optimizer = False
_early_backwards = 0


def has_started_devices_or_training() -> bool:
    return _has_optimizer or _early_backwards > 0 or torch.cuda.is_initialized() or dist.is_initialized()


def _leave_in_fork() -> None:
    """A data loader's worker is no rank."""
    global _connection, _training, _has_optimizer
    if _connection is not None:
        _connection.link.close()
        _connection, _has_optimizer = None, False
    if _training is not None:
        _training.probe.paused = True
        _training = interpose.active = None


def _connected() -> Connection:
    global _connection
    _connection = _connection or Connection()
    return _connection


def _started() -> Training | None:
    global _training
    if _training is None and _has_optimizer and torch.is_grad_enabled():
        connection = _connected()
        try:
            _training = Training(connection)
        except Exception as error:
            connection.finish(error)
        _report_the_end()
    return _training


def _report_the_end() -> None:
    def exit_with(plain: Callable[..., Any], code: Any = None) -> Any:
        # A framework may catch an exception, print it and exit.
        if _training is not None and code not in (None, 0):
            _training.error = _training.error or sys.exc_info()[1] or SystemExit(code)
        return delegate(plain, code)

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if _training is not None:
            _training.connection.finish(error)
        sys.__excepthook__(kind, error, traceback)

    faulthandler.enable(2)
    sys.excepthook = excepthook
    for owner in (sys, builtins):
        owner.exit = functools.partial(exit_with, owner.exit)  # type: ignore[attr-defined]
    atexit.register(lambda: _training and _training.end_early())


def _watch_modules() -> None:
    plain = nn.Module.__call__

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or interpose.compiling:
            return plain(module, *args, **kwargs)
        training = _training or (_started() if _has_optimizer and models.has_weights(module) else None)
        if training is None:
            return plain(module, *args, **kwargs)
        return training.call_module(plain, module, args, kwargs)

    def before_region() -> None:
        if not interpose.compiling and (training := _started()):
            training.begin_forward()

    nn.Module.__call__ = call
    interpose.before_region = before_region


def _watch_backward() -> None:
    engine = Variable._execution_engine
    plain = engine.run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        global _early_backwards
        if interpose.compiling:
            return plain(*args, **kwargs)
        if training := _started():
            return training.backward(plain, args, kwargs)
        _early_backwards += kwargs.get("accumulate_grad", True)
        if _early_backwards > _MOST_BACKWARDS_WITHOUT_OPTIMIZER:
            _connected().give_up("the command runs backward passes, and makes no torch.optim.Optimizer")
        return plain(*args, **kwargs)

    engine.run_backward = run_backward


def _watch_optimizers() -> None:
    """torch puts its hooks around the `step` of each optimizer class. The user's own stay in force."""
    add_hooks = Optimizer.profile_hook_step
    patch_step = Optimizer._patch_step_function

    def replace_step(plain: Callable[..., Any]) -> Any:
        @functools.wraps(plain)
        def step(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
            closure = next(filter(callable, [kwargs.get("closure"), *args[:1]]), None)
            # With a closure, the first forward comes inside the first step.
            with torch.enable_grad():
                training = _started() if closure else _training
            if training is None:
                return delegate(plain, optimizer, *args, **kwargs)
            return training.step(optimizer, closure)

        return add_hooks(uncompiled(step))

    def note_optimizer(optimizer: Optimizer) -> None:
        global _has_optimizer
        _has_optimizer = True
        gradients.optimizers.add(optimizer)
        # Machines must agree on the trial now: a pipeline's later stages wait for the first one's forward.
        if spans_machines():
            _connected()
        patch_step(optimizer)

    Optimizer.profile_hook_step = staticmethod(replace_step)
    Optimizer._patch_step_function = note_optimizer


def install() -> None:
    interpose.install()
    models.track_new_modules()
    _watch_modules()
    _watch_backward()
    _watch_optimizers()
    graphs.install()
    os.register_at_fork(after_in_child=_leave_in_fork)
