"""Records each value of a forward with what it was made from, so that two programs can be aligned."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gradparity._engine import Evaluation
from gradparity.common import frames
from gradparity.common.tensors import has_values, tensors_in
from gradparity.port.exchange import exported
from gradparity.probes.tracing import identity


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


class Dataflow(TorchFunctionMode):
    def __init__(self, model: nn.Module, batch: Any, seen: Evaluation, with_values: bool) -> None:
        super().__init__()
        self.model, self.seen, self.with_values = model, seen, with_values
        self.weights = {id(parameter): name for name, parameter in model.named_parameters()}
        self.batch = {identity(tensor) for _, tensor in tensors_in(batch)}
        self.makers: dict[int, int] = {}  # By a tensor's identity, its place in the trace.
        self.modules = [""]
        self.caller = frames.here()  # Of the API, whose line is no part of the model.

    def place_of(self, tensor: Tensor) -> int:
        return self.makers.get(identity(tensor), -1)

    def _record(self, name: str, inputs: list[Tensor], outputs: Iterable[Tensor]) -> None:
        sources: dict[str, Any] = {
            "inputs": [place for place in map(self.place_of, inputs) if place >= 0],
            "weights": [self.weights[id(tensor)] for tensor in inputs if id(tensor) in self.weights],
            "reads_batch": any(identity(tensor) in self.batch for tensor in inputs),
        }
        site = frames.here()
        for output in outputs:
            has_moments = (
                self.with_values and (_is_floating(output) or output.is_complex()) and has_values(output)
            )
            place = self.makers[identity(output)] = self.seen.traced(
                name,
                module=self.modules[-1],
                site=site if site != self.caller else ("", 0),
                requires_grad=output.requires_grad,
                values=exported(output, True) if has_moments else None,
                **sources,
            )
            if has_moments and output.grad_fn is not None:
                output.register_hook(functools.partial(self._record_gradient, place))

    def _record_gradient(self, place: int, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.seen.traced_gradient(place, exported(gradient, True))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "operator")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "property")
        with torch._C.DisableTorchFunction():
            outputs = [
                tensor for _, tensor in tensors_in(args[0] if name == "__setitem__" else result, depth=2)
            ]
            if outputs and not any(id(output) in self.weights for output in outputs):
                inputs = [tensor for _, tensor in tensors_in((args, kwargs), depth=3)]
                # Such a tensor has the shape or the dtype of its argument, and nothing of its values.
                is_new = name.endswith("_like") or name.startswith("new_")
                self._record(
                    name.strip("_"), [] if is_new else inputs[: 1 if name.endswith("_as") else None], outputs
                )
        return result

    def _enter(self, path: str, _: nn.Module, args: Any, kwargs: Any) -> Any:
        self.modules.append(path)
        with torch._C.DisableTorchFunction():
            first = next(filter(_is_floating, (*args, *kwargs.values())), None)
            if first is None or not self.with_values or first.grad_fn is None or not has_values(first):
                return None
            own = first.view_as(first)
            self._record("", [first], [own])
        return tuple(own if value is first else value for value in args), {
            key: own if value is first else value for key, value in kwargs.items()
        }

    def _leave(self, *_: Any) -> None:
        self.modules.pop()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for path, module in self.model.named_modules():
                if path and not isinstance(module, torch.jit.ScriptModule):
                    enter = functools.partial(self._enter, path)
                    hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            with self:
                yield
