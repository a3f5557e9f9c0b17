"""Finds the subject's line at which a torch.func transform meets a region."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType

import torch

from gradparity.common import frames


def _caller(stack: Iterable[tuple[FrameType, int]]) -> frames.Site | None:
    for frame, _ in stack:
        if "/torch/_functorch/" in frame.f_code.co_filename:
            return frames.site_of(frames.subject_frame(frame))
    return None


def around(region: frames.Site) -> frames.Site | None:
    """For a region that is starting. Forward-mode differentiation counts too, and has no call."""
    if torch._C._functorch.peek_interpreter_stack() is not None:
        return _caller(traceback.walk_stack(sys._getframe())) or region
    return region if torch.autograd.forward_ad._current_level >= 0 else None


def that_raised(error: BaseException) -> frames.Site | None:
    return _caller(traceback.walk_tb(error.__traceback__))
