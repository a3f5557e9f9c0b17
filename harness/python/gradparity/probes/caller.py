"""Finds the variable through which a subject reaches its checkpoint function, for a remedy to replace."""

import functools
import inspect
import re
import sys
from types import FrameType
from typing import Any

import torch.utils.checkpoint
from torch import nn

from gradparity.common import frames, source

_TORCHS_OWN = "torch.utils.checkpoint.checkpoint"
_TRANSFORMERS = "transformers.modeling_utils"
_DECORATORS = re.compile(r"/torch/(_compile\.py|_dynamo/)")


def _is_checkpoint(value: Any) -> bool:
    while isinstance(value, functools.partial):
        value = value.func
    plain = inspect.unwrap(torch.utils.checkpoint.checkpoint)
    return inspect.isfunction(value) and inspect.unwrap(value) is plain


def _is_caller(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if frames.is_ours(file):
        return file.endswith("/switches.py")
    inside = (
        frame.f_globals is vars(torch.utils.checkpoint) and frame.f_code.co_name != "checkpoint_sequential"
    )
    return not inside and not _DECORATORS.search(file)


def _calling_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_caller(frame):
        frame = frame.f_back
    return frame


def checkpoint_variable() -> str:
    """For the running call of torch's checkpoint. Region::variable in events.h explains the result."""
    frame = _calling_frame()
    if frame is None or frame.f_globals is vars(torch.utils.checkpoint):
        return _TORCHS_OWN
    owner, home = frame.f_locals.get("self"), frame.f_globals.get("__name__")
    for name in frame.f_code.co_names:
        if isinstance(owner, nn.Module) and _is_checkpoint(vars(owner).get(name)):
            # A trainer may call transformers' enable method again, which starts from this global.
            is_set_anew = _is_checkpoint(getattr(sys.modules.get(_TRANSFORMERS), "checkpoint", None))
            is_set_anew = is_set_anew and name == "_gradient_checkpointing_func"
            return f"module.{name}" + is_set_anew * f"\n{source.python_module(_TRANSFORMERS)}.checkpoint"
        if home in sys.modules and _is_checkpoint(frame.f_globals.get(name)):
            return source.member(source.python_module(str(home)), name)
    return _TORCHS_OWN


def apply_variable(function: type) -> str:
    """The same for a custom Function. Empty if its class has no global name."""
    frame = _calling_frame()
    if frame and isinstance(owner := frame.f_locals.get("self"), nn.Module):
        for name in frame.f_code.co_names:
            if getattr(vars(owner).get(name), "__self__", None) is function:
                return f"module.{name}"
    if getattr(sys.modules.get(function.__module__), function.__name__, None) is not function:
        return ""
    return f"{source.python_module(function.__module__)}.{function.__name__}.apply"
