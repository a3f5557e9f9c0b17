"""The calls that a step makes on whatever wraps the model: DDP, FSDP, ZeRO, XLA or nothing."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gradparity._engine import Options, Recorder, Trial
from gradparity.common.errors import delegate
from gradparity.modes.tuning import move_weights
from gradparity.subjects.objective import Objective


class Setting(NamedTuple):
    trial: Trial
    options: Options
    recorder: Recorder

    @property
    def weights_dtype(self) -> torch.dtype | None:
        """What the weights are cast to, if they are."""
        return getattr(torch, self.trial.number_format.dtype) if self.trial.cast_weights else None


class Reached:
    """For a library that gives zeros to the parameters which backward did not reach."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters: set[nn.Parameter] = set()
        for parameter in parameters:
            if parameter.requires_grad:
                parameter.register_hook(lambda _, parameter=parameter: self.parameters.add(parameter))

    def or_none(self, parameter: nn.Parameter, gradient: Tensor | None) -> Tensor | None:
        return gradient if gradient is None or parameter in self.parameters or gradient.any() else None


class Wrapper:
    """No wrapper at all, and the base of the others."""

    # Whether each rank's parameters are the whole tensors.
    whole = True

    def __init__(self, objective: Objective, setting: Setting) -> None:
        self.module: Any = objective

    def syncing(self, last: bool) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def backward(self, loss: Tensor) -> None:
        delegate(loss.backward)

    def gathered(self) -> contextlib.AbstractContextManager[Any]:
        """Around the reading of gradients."""
        return contextlib.nullcontext()

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        return parameter.grad

    def clear(self) -> None:
        self.module.zero_grad(set_to_none=True)

    def update(self, parameters: list[Tensor], seed: int | None) -> None:
        """In the place of an optimizer's step. With no seed, the weights stay as they are."""
        if seed is not None:
            move_weights(parameters, seed)

    def owns_attribute(self, parameter: Tensor, name: str) -> bool:
        """Whether an attribute of a parameter is the wrapper's own, and so no state of the model."""
        return False

    def close(self) -> None:
        pass
