"""Finds external state: what a region can read that autograd does not track."""

import contextvars
import functools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gradparity.common.frames import TRAINER_PACKAGES, is_own
from gradparity.probes.state_values import ABSENT, GENERATORS, PLAIN, SIMPLEST

_MODULE_OWN = frozenset(vars(nn.Module())) - {"training", "_forward_hooks", "_forward_pre_hooks"}
_PYTHON_OWN = frozenset(["__builtins__", "__spec__", "__loader__", "__warningregistry__", "__slotnames__"])
_DEPTH = 6


@dataclass
class StateScope:
    """A group of external state, such as one object's attributes."""

    prefix: str
    kind: str
    module: int
    read: Callable[[], Mapping[Any, Any]]
    write: Callable[[Any, Any], Any]


def _of_dict(
    prefix: str, kind: str, module: int, items: Any, hidden: frozenset[str] = frozenset()
) -> StateScope:
    def read() -> dict[Any, Any]:
        return {key: items[key] for key in items if key not in hidden} if hidden else dict(items)

    def write(key: Any, value: Any) -> None:
        if value is ABSENT:
            items.pop(key, None)
        else:
            items[key] = value

    return StateScope(prefix, kind, module, read, write)


def _of_cells(cells: dict[str, CellType], module: int) -> StateScope:
    def read() -> dict[str, Any]:
        return {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()}

    return StateScope(
        "", "closure", module, read, lambda name, value: setattr(cells[name], "cell_contents", value)
    )


def _of_variable(name: str, variable: contextvars.ContextVar[Any]) -> StateScope:
    return StateScope(
        f"{name}.", "global", -1, lambda: {"get()": variable.get(ABSENT)}, lambda _, new: variable.set(new)
    )


def _settings(device: str) -> Iterator[StateScope]:
    """The global generators, autocast's settings and the default dtype."""
    generators: dict[str, Any] = {"random": vars(random)["_inst"], "torch": torch.default_generator}
    if "numpy" in sys.modules:
        generators["numpy"] = sys.modules["numpy"].random.mtrand._rand
    if device == "cuda":
        generators["torch.cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    yield _of_dict("", "generator", -1, generators)
    # These getters exist in every torch release.
    backend, flag = ("gpu", "") if device == "cuda" else ("cpu", "cpu_")
    for kind, names in (
        ("autocast", {f"autocast_{backend}_dtype": "get", f"autocast_{flag}enabled": "is"}),
        ("global", {"default_dtype": "get"}),
    ):
        readers = {name: getattr(torch, f"{verb}_{name}") for name, verb in names.items()}
        read = functools.partial(lambda each: {name: reader() for name, reader in each.items()}, readers)
        yield StateScope("torch.", kind, -1, read, lambda name, value: getattr(torch, f"set_{name}")(value))


class _Walk:
    def __init__(self) -> None:
        self.scopes: list[StateScope] = []
        self.seen: set[int] = set()

    def add(self, scope: StateScope, depth: int) -> None:
        self.scopes.append(scope)
        for key, value in scope.read().items():
            if type(value) not in SIMPLEST:
                self.visit(value, f"{scope.prefix}{key}", scope.kind, scope.module, depth + 1)

    def own_module(self, name: str | None, depth: int) -> None:
        module = sys.modules.get(name or "")
        if module and is_own(getattr(module, "__file__", None) or "<") and id(vars(module)) not in self.seen:
            self.seen.add(id(vars(module)))
            self.add(_of_dict(f"{module.__name__}.", "global", -1, vars(module), _PYTHON_OWN), min(depth, 2))

    def visit(self, value: Any, name: str, kind: str, module: int, depth: int) -> None:
        if isinstance(value, (*PLAIN, *GENERATORS, Tensor)) or depth > _DEPTH or id(value) in self.seen:
            return
        self.seen.add(id(value))
        inner: dict[str, Any] = {}
        if isinstance(value, Mapping):
            inner = {f"{name}[{key!r}]": item for key, item in list(value.items())[:256]}
        elif isinstance(value, list | tuple | deque):
            inner = {f"{name}[{index}]": item for index, item in zip(range(256), value)}
        elif isinstance(value, functools.partial):
            self.add(_of_dict("", "keyword", module, value.keywords), depth)
            self.add(
                _of_dict("", "closure", module, {f"partial.args[{i}]": v for i, v in enumerate(value.args)}),
                depth,
            )
            inner = {name: value.func}
        elif isinstance(value, MethodType):
            inner = {name: value.__func__, f"{name}.self": value.__self__}
        elif isinstance(value, FunctionType):
            self.function(value, module, depth)
        elif isinstance(value, ModuleType):
            self.own_module(value.__name__, depth)
        elif isinstance(value, contextvars.ContextVar):
            self.add(_of_variable(name, value), depth)
        elif isinstance(value, type):
            self.own_class(value, depth)
        elif hasattr(value, "__dict__") and not type(value).__module__.startswith(
            ("logging", "torch.distributed", *TRAINER_PACKAGES)
        ):
            own_kind = "cache" if "cache" in type(value).__name__.lower() or kind == "cache" else "attribute"
            self.add(
                _of_dict(f"{name}.", "global" if kind == "global" else own_kind, module, vars(value)), depth
            )
            self.visit(type(value), name, kind, module, depth)
        for path, item in inner.items():
            self.visit(item, path, kind, module, depth + 1)

    def function(self, function: FunctionType, module: int, depth: int) -> None:
        if function.__module__ and function.__module__.startswith(("torch.", "gradparity.")):
            return
        self.add(
            _of_cells(dict(zip(function.__code__.co_freevars, function.__closure__ or ())), module), depth
        )
        defaults = {f"{function.__name__} default {i}": v for i, v in enumerate(function.__defaults__ or ())}
        self.add(_of_dict("", "closure", module, defaults), depth)
        self.own_module(function.__module__, depth)

    def own_class(self, cls: type, depth: int) -> None:
        if is_own(getattr(sys.modules.get(cls.__module__), "__file__", None) or "<"):
            scope = _of_dict(f"{cls.__name__}.", "global", -1, vars(cls), _PYTHON_OWN)
            scope.write = lambda key, value: (
                delattr(cls, key) if value is ABSENT else setattr(cls, key, value)
            )
            self.add(scope, min(depth, 2))
            self.own_module(cls.__module__, depth)


def find(
    model: nn.Module,
    indices: dict[int, int],
    wanted: list[str] | None,
    function: Any = None,
    args: Any = (),
    kwargs: Any = None,
) -> list[StateScope]:
    """The scopes that a model, or a region of it with this function and these arguments, can reach.

    With `wanted`, only those that may hold state with these names.
    """
    prefixes = {name[: i + 1] for name in wanted or () for i, char in enumerate(name) if char == "."} | {""}
    walk = _Walk()
    named = list(model.named_modules())
    walk.seen.update(id(module) for _, module in named)
    # The region's arguments come first, so that a tensor is named by how it was passed in.
    walk.visit(function, "function", "closure", -1, 0)
    walk.add(_of_dict("", "keyword", -1, dict(kwargs or {})), 0)
    walk.add(
        _of_dict(
            "", "container", -1, {f"args[{i}]": v for i, v in enumerate(args) if not isinstance(v, Tensor)}
        ),
        0,
    )
    for path, module in named:
        prefix, index = f"{path or 'model'}.", indices.get(id(module), -1)
        if wanted is None or prefix in prefixes:
            walk.add(_of_dict(prefix, "attribute", index, vars(module), _MODULE_OWN), 1)
            tables = {
                "buffer": module._buffers,
                "parameter": module._parameters,
                "attribute": module._modules,
            }
            walk.scopes += [_of_dict(prefix, kind, index, items) for kind, items in tables.items()]
        if id(type(module)) not in walk.seen:
            walk.visit(type(module), "", "global", -1, 1)
    on_gpu = any(p.is_cuda for _, module in named for p in module._parameters.values() if p is not None)
    scopes = [*walk.scopes, *_settings("cuda" if on_gpu else "cpu")]
    return [scope for scope in scopes if wanted is None or scope.prefix in prefixes]
