"""Records what a script's optimizers are about to apply, and moves the weights in their place."""

import functools
import weakref
import zlib
from collections import Counter

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradparity._engine import Recorder
from gradparity.common.tensors import fingerprint, readable, view
from gradparity.modes.tuning import move_weights

# Every optimizer that the script has made and still holds.
optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return [weight for weight in weights if weight.requires_grad or weight.grad is not None]


def _held_by_optimizers() -> set[int]:
    return {id(weight) for optimizer in optimizers for weight in _weights_of(optimizer)}


def _is_whole(parameter: Tensor) -> bool:
    """FSDP and ZeRO-3 swap the data of a parameter for a shard and back."""
    return (
        type(parameter) is nn.Parameter
        and not {"ds_id", "_fsdp_flattened"} & vars(parameter).keys()
        and not hasattr(parameter, "_is_flat_param")
    )


class Gradients:
    def __init__(self, model: nn.Module, recorder: Recorder) -> None:
        self.recorder = recorder
        self.parameters = dict(model.named_parameters())
        self.names = {id(parameter): name for name, parameter in self.parameters.items()}
        self.times_applied: Counter[int] = Counter()
        # These are for the current step.
        self.called: dict[int, nn.Module] = {}
        self.stepped: Counter[str] = Counter()
        self.nonzero: dict[str, bool] = {}
        self.fingerprints: dict[str, int] = {}
        for name, parameter in self.parameters.items():
            if type(parameter) is nn.Parameter and parameter.requires_grad:
                parameter.register_hook(functools.partial(self._arrived, name))

    def _arrived(self, name: str, gradient: Tensor | None) -> None:
        self.recorder.accumulated(name, gradient)
        if gradient is not None and not self.nonzero.get(name):
            with torch._C.DisableTorchFunction():
                self.nonzero[name] = gradient.is_sparse or bool(gradient.any())

    def begin_step(self) -> None:
        self.called.clear()
        self.stepped.clear()
        self.nonzero.clear()
        self.fingerprints = {
            name: fingerprint(weight) for name, weight in self.parameters.items() if _is_whole(weight)
        }

    def _record_changed_weights(self) -> None:
        for name, before in self.fingerprints.items():
            if fingerprint(self.parameters[name]) != before:
                self.recorder.tensor("weight", name, view(self.parameters[name]))
        self.fingerprints = {}

    def apply(self, optimizer: Optimizer, loss_scale: float, move: bool) -> None:
        """The move never depends on a gradient, so both sides keep equal weights."""
        self._record_changed_weights()
        for weight in _weights_of(optimizer):
            self.times_applied[id(weight)] += 1
            # Such as a temperature outside the model, or one of ZeRO's flat partitions.
            name = self.names.get(id(weight), "optimizer's own tensor")
            self.stepped[name] += 1
            if self.stepped[name] > 1 or name not in self.parameters:
                name += f" {self.stepped[name]}"
            gradient = (
                weight.grad if weight.grad is None or loss_scale == 1 else readable(weight.grad) / loss_scale
            )
            self.recorder.tensor("gradient", name, None if gradient is None else view(gradient))
            if move:
                move_weights([weight], self.recorder.step_number() << 32 | zlib.crc32(name.encode()))

    def awaits_an_optimizer(self) -> bool:
        """Whether a model has run in this step, has an optimizer, and none of its parameters was stepped."""
        held = _held_by_optimizers()
        for module in self.called.values():
            names = [
                self.names[id(weight)]
                for weight in module.parameters()
                if id(weight) in held and id(weight) in self.names
            ]
            if names and not self.stepped.keys() & names:
                return True
        return False

    def not_applied(self, times: int) -> list[str]:
        """The parameters that an optimizer holds, and has stepped fewer times than that."""
        held = _held_by_optimizers()
        return [name for key, name in self.names.items() if key in held and self.times_applied[key] < times]

    def end_step(self) -> None:
        """Where optimizers hold copies or partitions, a missing gradient reaches them as zeros. So each
        parameter of theirs is recorded too: as 1 if a gradient came, as 0 if only zeros did, or as None."""
        if self.stepped.keys() <= self.parameters.keys():
            return
        for name, parameter in self.parameters.items():
            if parameter.requires_grad and name not in self.stepped:
                came = self.nonzero.get(name)
                self.recorder.tensor(
                    "gradient", name, None if came is None else view(torch.tensor([float(came)]))
                )
