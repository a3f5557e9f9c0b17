"""Telling the subject's own code from that of the libraries around it."""

import functools
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

Site = tuple[str, int]

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_paths()["stdlib"] + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_PLUMBING = re.compile(
    r"(torch|torch_xla|peft|opendelta|deepspeed|bmtrain|accelerate|numpy|einops|_pytest|pluggy)/"
    r"|(pytorch_)?lightning(_utilities)?/"
    r"|transformers/(?!models/)|diffusers/utils/|timm/models/_"
)
# ZeRO-3's linear.py is left out, since it computes in the place of the model's own layers.
_WRAPPERS = re.compile(r"/(deepspeed/(?!runtime/zero/linear)|torch/distributed/)")

# Their objects hold the progress, the data and the timers of a training run.
TRAINER_PACKAGES = (
    "lightning",
    "pytorch_lightning",
    "accelerate",
    "datasets",
    "trl.",
    "tqdm",
    "transformers.train",
    "torch.optim",
    "torch.utils.data",
)

# The packages that subjects were named from. They are the user's even where they are installed.
own_packages: set[str] = set()


def is_ours(file: str) -> bool:
    return file.startswith(_OURS) and not file.startswith(f"{_OURS}known{os.sep}")


@functools.cache
def is_own(file: str) -> bool:
    """Whether the user wrote it, rather than installed it."""
    return not (is_ours(file) or file.startswith((_STANDARD, "<")) or _INSTALLED.match(file))


def is_own_namespace(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of one of the user's modules, or of a notebook."""
    name = str(namespace.get("__name__"))
    if name.startswith("gradparity."):
        return False
    return (
        name == "__main__"
        or name.partition(".")[0] in own_packages
        or is_own(namespace.get("__file__") or "<")
    )


@functools.cache
def is_subject(file: str) -> bool:
    """Whether it is the user's own, or a library's model code."""
    if is_ours(file):
        return False
    installed = _INSTALLED.match(file)
    return not _PLUMBING.match(installed[1]) if installed else is_own(file)


def subject_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and not is_subject(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def site_of(frame: FrameType | None) -> Site:
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def called_from(site: Site, function: Callable[[], Any]) -> Any:
    """Calls it so that `here` gives `site` for the lines above it.

    A recomputation has no caller of its own, and so gets the line that its forward had.
    """
    return function()


def here() -> Site:
    """The innermost line of the subject that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_subject(frame.f_code.co_filename):
        if frame.f_code is called_from.__code__:
            site: Site = frame.f_locals["site"]
            return site
        frame = frame.f_back
    return site_of(frame)


def in_wrapper_hook() -> bool:
    """Whether a distributed wrapper's code has been entered since the innermost module call."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if is_subject(file) or file.endswith("/torch/nn/modules/module.py"):
            return False
        if _WRAPPERS.search(file):
            return True
        frame = frame.f_back
    return False


def chooser_of(function: Any) -> Site:
    """The line that decided to checkpoint `function`, skipping helpers that only pass it on."""
    frame = first = subject_frame(sys._getframe(1))
    while frame is not None:
        code = frame.f_code
        parameters = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
        if not any(frame.f_locals.get(name) is function for name in parameters):
            break
        frame = subject_frame(frame.f_back)
    return site_of(frame or first)
