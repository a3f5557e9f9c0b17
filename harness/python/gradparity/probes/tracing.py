"""Records each outermost operator, with fingerprints of its tensors."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gradparity._engine import Recorder
from gradparity.common import frames
from gradparity.common.tensors import fingerprint, has_values, readable, storage_address

# id, storage, fingerprint, dtype, requires_grad, is a parameter
Value = tuple[int, int, int, str, bool, bool]

# These compute nothing, or expose memory that nothing has written.
_SILENT = {
    "requires_grad_",
    "retain_grad",
    "grad",
    "backward",
    "empty",
    "empty_like",
    "new_empty",
    "empty_strided",
}
_serials = itertools.count(1)


def identity(tensor: Tensor) -> int:
    """Python reuses an id once its object is gone, so a tensor carries a serial of its own."""
    return int(vars(tensor).setdefault("_gradparity_serial", next(_serials)))


def values_of(tensors: Iterable[Tensor]) -> list[Value]:
    with torch._C.DisableTorchFunction():
        return [
            (
                identity(t),
                storage_address(t),
                fingerprint(t),
                str(t.dtype)[6:],
                t.requires_grad,
                isinstance(t, nn.Parameter),
            )
            for t in tensors
        ]


def _leaves(values: Iterable[Any]) -> list[Any]:
    return [leaf for arg in values for leaf in (_leaves(arg) if isinstance(arg, list | tuple) else [arg])]


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _random_state() -> int:
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    return functools.reduce(int.__xor__, (fingerprint(generator.get_state()) for generator in generators))


class Tracer(TorchFunctionMode):
    """Works above autocast and the dispatcher, so the same kernels run with it as without."""

    def __init__(
        self, recorder: Recorder, full: bool, muted: Callable[[], bool], gradients: bool = False
    ) -> None:
        super().__init__()
        self.recorder, self.full, self.muted, self.gradients = recorder, full, muted, gradients

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "operator")
        if name == "__get__":
            name = func.__self__.__name__ if hasattr(func.__self__, "__name__") else "property"
            if name not in ("T", "mT", "H", "mH", "data", "real", "imag"):
                return func(*args)
        if name in _SILENT or self.muted():
            return func(*args, **kwargs)
        given = _leaves((*args, *kwargs.values())) if self.full else []
        inputs = values_of(_tensors(given))
        random_state = _random_state() if self.full else 0
        try:
            result = func(*args, **kwargs)
        except BaseException:
            self._record(name, given, inputs, [], 0)
            raise
        outputs = _tensors(_leaves([args[0] if name == "__setitem__" else result]))
        # A custom operator may return nothing, and only write to an argument.
        if outputs or (result is None and inputs != values_of(_tensors(given))):
            drew = self.full and _random_state() != random_state
            self._record(name, given, inputs, outputs, random_state if drew else 0)
        return result

    def _record(
        self, name: str, given: list[Any], inputs: list[Value], outputs: list[Tensor], random_state: int
    ) -> None:
        after = values_of(_tensors(given))
        edited = [index for index, (old, new) in enumerate(zip(inputs, after)) if old[2] != new[2]]
        plain = ", ".join(repr(arg) for arg in given if isinstance(arg, int | float | str | torch.dtype))
        site = frames.here()
        index = self.recorder.op(
            name.strip("_") if name.startswith("__") else name,
            site,
            arguments=plain,
            inputs=inputs,
            outputs=values_of(outputs),
            edited=edited,
            grad_enabled=torch.is_grad_enabled(),
            random_state=random_state,
        )
        if self.gradients and outputs and outputs[0].grad_fn is not None:
            outputs[0].register_hook(
                functools.partial(self._record_gradient, self.recorder.step_number(), index)
            )

    def _record_gradient(self, step: int, index: int, gradient: Tensor | None) -> None:
        with torch._C.DisableTorchFunction():
            if gradient is not None and has_values(gradient):
                self.recorder.op_gradient(step, index, readable(gradient).double().norm().item())
