"""Distinguishes the subject's exceptions from gradparity's own, and describes them for the engine."""

import os
import re
import traceback
from collections.abc import Callable
from typing import Any

from gradparity.common import frames
from gradparity.common.subject import BadOutput, BadSubject, NeedsRanks, Unsupported


def delegate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the subject's code, or a library on its behalf, so that what it raises is the subject's.

    An exception whose innermost frame in this package is any other function is gradparity's own.
    """
    return function(*args, **kwargs)


# As torch, the driver and cuBLAS say that a GPU is full, or that it allows one process and has one.
_NO_ROOM = re.compile(r"CUDA (error: )?out of memory|busy or unavailable|_STATUS_ALLOC_FAILED")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def explain(
    error: BaseException, building: bool = False, outside_is_subjects: bool = False
) -> tuple[str, str, str, str, int]:
    """The failure's kind, message and traceback, and the file and line of the subject's innermost frame.

    `outside_is_subjects` is for a training script, which calls gradparity instead of being called by it.
    """
    if isinstance(error, NeedsRanks):
        return (
            "needs-ranks",
            "the subject makes a process group, so only `gradparity run` on one machine checks it",
            "",
            "",
            0,
        )
    if isinstance(error, BadSubject | Unsupported):
        return "unsupported" if isinstance(error, Unsupported) else "bad-subject", str(error), "", "", 0
    report = traceback.TracebackException.from_exception(error)
    ours = [frame for frame in report.stack if frames.is_ours(frame.filename)]
    subjects = [frame for frame in report.stack if frames.is_subject(frame.filename)]
    delegated = ours[-1].name == delegate.__name__ if ours else outside_is_subjects
    # A kernel's error comes out of whichever call next waits for the GPU, which may be one of ours.
    from_kernel = str(error).startswith("CUDA error:")
    internal = not (building or delegated or from_kernel or isinstance(error, BadOutput))
    if not internal:
        report.stack[:] = [frame for frame in report.stack if not frames.is_ours(frame.filename)]
    site = (subjects[-1].filename, subjects[-1].lineno or 0) if subjects else ("", 0)
    words = " ".join(str(error).split())
    message = f"{type(error).__name__}: {words[:400]}{'...' if len(words) > 400 else ''}".removesuffix(": ")
    ending = "internal" if internal else "raised"
    if _NO_ROOM.search(message) or type(error).__name__ == "OutOfMemoryError":
        ending = "no-room"
    if building and os.environ.get("CUDA_VISIBLE_DEVICES") == "" and "No CUDA GPUs" in message:
        message += "; pass --device cuda"
    return ending, _encodable(message), _encodable("".join(report.format())), *site
