"""Records a subject's saved-tensor hooks and gradient hooks, or turns them off if the trial says so."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from gradparity._engine import Recorder, Trial
from gradparity.common import frames


def _first_line(hook: Any) -> frames.Site:
    """Of its body, if the subject defines it."""
    while hasattr(hook, "func"):
        hook = hook.func
    code = getattr(inspect.unwrap(hook), "__code__", None)
    if code is None or not frames.is_subject(code.co_filename):
        return "", 0
    lines = [line for _, _, line in code.co_lines() if line and line > code.co_firstlineno]
    return code.co_filename, min(lines, default=code.co_firstlineno)


def gradient_hooks(model: nn.Module, trial: Trial, recorder: Recorder) -> None:
    """Call it before gradparity adds hooks of its own."""
    remove = trial.has("no-gradient-hooks")
    if not remove and trial.tracing != "full":
        return
    for name, parameter in model.named_parameters():
        for table in (parameter._backward_hooks, getattr(parameter, "_post_accumulate_grad_hooks", None)):
            for hook in (table or {}).values():
                recorder.feature("gradient-hook", _first_line(hook), name)
            if table and remove:
                table.clear()


@contextlib.contextmanager
def saved_tensor_hooks(trial: Trial, recorder: Recorder) -> Iterator[None]:
    """Those of torch's checkpoint are left as they are."""
    ignore = trial.has("no-saved-tensor-hooks")
    if not ignore and trial.tracing != "full":
        yield
        return
    plain_enter, plain_exit = saved_tensors_hooks.__enter__, saved_tensors_hooks.__exit__

    def is_subjects(hooks: Any) -> bool:
        return type(hooks).__module__.split(".")[:3] != ["torch", "utils", "checkpoint"]

    def enter(hooks: Any) -> Any:
        if is_subjects(hooks):
            recorder.feature("saved-tensor-hooks", frames.here())
        return None if ignore and is_subjects(hooks) else plain_enter(hooks)

    def leave(hooks: Any, *error: Any) -> Any:
        return None if ignore and is_subjects(hooks) else plain_exit(hooks, *error)

    with mock.patch.multiple(saved_tensors_hooks, __enter__=enter, __exit__=leave):
        yield
