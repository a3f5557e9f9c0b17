"""Records all that training keeps beside the model's own gradients and buffers."""

import itertools
import random
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradparity._engine import Recorder
from gradparity.common.subject import Subject
from gradparity.common.tensors import fingerprint, readable, tensors_in, view
from gradparity.probes.state_values import text, token
from gradparity.probes.state_walk import StateWalk

Modules = list[tuple[str, nn.Module]]


def generators() -> dict[str, Any]:
    found = {
        "random": vars(random)["_inst"],
        "numpy": np.random.mtrand._rand,
        "torch": torch.default_generator,
    }
    if torch.cuda.is_initialized():
        found["torch.cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return found


def _token(value: Any) -> Any:
    """For one value of a place. Equal for as long as the value is, whichever object holds it."""
    if isinstance(value, Tensor):
        return fingerprint(value)
    return repr(value) if isinstance(value, itertools.count) else token(value)


def _as_numbers(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return readable(value).cpu()
    if (
        isinstance(value, np.ndarray | np.generic)
        and not isinstance(value, np.memmap)
        and value.dtype.kind in "biuf"
    ):
        return torch.from_numpy(np.array(value, np.float64 if value.dtype.kind == "f" else np.int64))
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    return torch.tensor(hash(str(_token(value))))


def _joined(parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat([part.flatten().to(dtype) for part in parts])


def _describe(value: Any) -> str:
    if isinstance(value, Tensor) and type(value) is Tensor and value.numel() == 1:
        return text(value.item())
    return text(value)


def tokens_of(walk: StateWalk) -> dict[str, Any]:
    return walk.tokens(_token)


def record_buffers(modules: Modules, recorder: Recorder) -> None:
    for prefix, module in modules:
        for key, buffer in module._buffers.items():
            if buffer is not None and not buffer.is_meta and not nn.parameter.is_lazy(buffer):
                recorder.tensor("buffer", prefix + key, view(buffer))


def record_changes(
    walk: StateWalk, initial: dict[str, Any], recorder: Recorder, loop_variables: Collection[str] = ()
) -> None:
    """Records each place whose token is no longer the initial one."""
    for name in initial.keys() - walk.places.keys():
        recorder.tensor("discrete-state", name, view(torch.zeros(0, dtype=torch.int64)), text="empty")
    for name, now in tokens_of(walk).items():
        before = initial.get(name)
        if before == now:
            continue
        value = walk.places[name]
        values = value if type(value) is list else [value]
        parts = list(map(_as_numbers, values))
        tensors = [item for item in values if isinstance(item, Tensor)]
        in_graph = bool(tensors) and all(tensor.grad_fn is not None for tensor in tensors)
        words = _describe(walk.containers.get(name, value))
        for role, dtype in (("state", torch.float64), ("discrete-state", torch.int64)):
            if chosen := [part for part in parts if part.is_floating_point() == dtype.is_floating_point]:
                recorder.tensor(
                    role,
                    name,
                    view(_joined(chosen, dtype)),
                    is_new=before is None,
                    text=words,
                    is_activation=in_graph,
                    is_loop_variable=name in loop_variables,
                )


class TrainingState:
    """Made before the first step. `parameters` gives the model's own, each with its name."""

    def __init__(
        self,
        subject: Subject,
        modules: Modules,
        parameters: Callable[[], dict[nn.Parameter, str]],
        wrappers_attributes: Callable[[Tensor, str], bool],
    ) -> None:
        self.subject, self.modules, self.parameters = subject, modules, parameters
        self.is_wrappers = wrappers_attributes
        walk = self._walk()
        self.initial = tokens_of(walk)
        # Leaves that are no parameters of the model, such as those of a loss module.
        self.leaves = dict(walk.leaves.values())
        known = {*map(id, parameters()), *walk.leaves}
        for number, leaf in enumerate([leaf for leaf in subject.leaves if id(leaf) not in known], 1):
            self.leaves[f"unregistered tensor {number}"] = leaf
        for leaf in self.leaves.values():
            leaf.grad = None

    def _walk(self) -> StateWalk:
        parameters = self.parameters()
        buffers = [buffer for _, module in self.modules for buffer in module._buffers.values()]
        walk = StateWalk([*(module for _, module in self.modules), *parameters, *buffers])
        walk.attributes("", generators().items())
        for prefix, module in self.modules:
            walk.module(prefix or "model.", module)
        for parameter, name in parameters.items():
            if vars(parameter):
                walk.attributes(
                    f"{name}.", [item for item in self._attributes(parameter) if "grad" not in item[0]]
                )
        walk.attributes("", [("loss", self.subject.loss), ("enable_checkpointing", self.subject.enable)])
        return walk

    def _attributes(self, parameter: Tensor) -> list[tuple[str, Any]]:
        return [
            (key, value) for key, value in vars(parameter).items() if not self.is_wrappers(parameter, key)
        ]

    def record(self, recorder: Recorder, record_gradient: Callable[..., None]) -> None:
        """After each step. It clears the gradients of the leaves."""
        walk = self._walk()
        record_buffers(self.modules, recorder)
        record_changes(walk, self.initial, recorder)
        for parameter, name in self.parameters().items():
            # Such as Megatron's main_grad, and Opacus's grad_sample.
            for key, value in self._attributes(parameter):
                if "grad" in key:
                    for path, gradient in tensors_in(value, f"{name}.{key}"):
                        record_gradient(path, gradient)
        known = set(map(id, self.leaves.values()))
        made = dict(found for identity, found in walk.leaves.items() if identity not in known)
        for name, leaf in (self.leaves | made).items():
            if leaf.grad is not None:
                record_gradient(name, leaf.grad, is_new=name in made)
                leaf.grad = None

    def is_as_at_first(self, names: list[str]) -> bool:
        tokens = tokens_of(self._walk()) if names else {}
        return all(tokens.get(name) == self.initial.get(name) for name in names)
