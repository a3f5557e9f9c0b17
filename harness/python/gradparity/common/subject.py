"""What the host knows of a subject once it is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # This module is loaded before torch may be.
    from torch import Tensor, nn


class BadSubject(Exception):
    """The subject is misnamed or malformed. The message is one line, and the exit status 2."""


class Unsupported(Exception):
    """The mode cannot apply to this subject, or a library is absent. The message says which."""


class NeedsRanks(BaseException):
    """The subject wants a process group, so each rank has to build it. Its own code must not catch this."""


class BadOutput(TypeError):
    """No loss can be made of what the subject's forward returned."""


@dataclass
class Subject:
    model: nn.Module
    # Each is a dict or tuple of the model's arguments. More are derived where these run out.
    batches: Sequence[Any]
    # loss(model, batch) runs the forward. None calls the model with the batch.
    loss: Callable[[nn.Module, Any], Any] | None = None
    # enable(model, use_reentrant) turns checkpointing on. None uses the model's own enable method.
    enable: Callable[[nn.Module, bool], Any] | None = None
    # True if all its state is in the model, so that a deep copy of the model is a fresh start.
    self_contained: bool = False
    # True if the user wrote it, and False if gradparity built the model and makes its batches.
    from_user: bool = False
    # True if the user's source of batches has more than those in `batches`.
    more_batches: bool = False
    # Every leaf that requires a gradient and existed once it was built, wherever it is kept.
    leaves: list[Tensor] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Gives the source of a function `build` that makes it again in a script, or "" if none can.
    build_code: Callable[[], str] = str
    # Gives the user's own files that were read to build it.
    files: Callable[[], list[str]] = list
