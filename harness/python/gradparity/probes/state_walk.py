"""Finds what a subject keeps from step to step beside its model's parameters and buffers."""

import argparse
import contextlib
import contextvars
import dataclasses
import functools
import gc
import itertools
import queue
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from torch import Tensor, nn

from gradparity._engine import AttributeWalk
from gradparity.common.frames import TRAINER_PACKAGES, is_own_namespace
from gradparity.common.tensors import is_flat_parameter, is_trained_leaf
from gradparity.probes.state_values import GENERATORS, PLAIN

_VALUES = (*PLAIN, *GENERATORS, np.ndarray, np.generic, itertools.count)
_SEQUENCES = (list, tuple, deque, set, frozenset)
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module())) - {"training"}
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
# Among globals, objects of the user's own classes are read, and of a library's only these.
_RECORDS = (SimpleNamespace, argparse.Namespace, threading.local, queue.Queue)
# Their objects hold the state of the process or of a distributed wrapper, and none of the model.
_NOT_MODEL_STATE = (
    "logging",
    "threading",
    "deepspeed",
    "bmtrain",
    "torch._",
    "torch.distributed",
    "torch.jit",
    *TRAINER_PACKAGES,
)


def _is_own_class(cls: type) -> bool:
    home = sys.modules.get(cls.__module__)
    if home is not None:
        return is_own_namespace(vars(home))
    return cls.__module__.startswith("<")  # Made by runpy, whose module is gone.


def _position_of(iterator: Iterator[Any]) -> Any:
    """How far a generator or a built-in iterator has come, without advancing it."""
    if isinstance(iterator, GeneratorType):
        frame = iterator.gi_frame
        return [frame.f_lasti, dict(frame.f_locals)] if frame else -1
    # Use the state that pickle would save. Some iterators cannot be pickled.
    with contextlib.suppress(TypeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return iterator.__reduce__()[1:]
    return None


def _attributes_of(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name in vars(cls).get("__slots__", ()):
            if not name.startswith("__") and hasattr(value, name):
                found[name] = getattr(value, name)
    if issubclass(type(value), dict):  # Its items have been read, and it may have each as an attribute too.
        return {name: item for name, item in found.items() if dict.get(value, name) is not item}
    return found


class StateWalk(AttributeWalk):
    """Reads attributes, containers, closures and the globals of the user's modules.

    A place is one attribute or variable, such as `blocks.0.count`. It has the name that a diagnosis
    gives it. A place that holds None or only empty containers counts as absent. `places` has for each
    a scalar, or the list of the numbers, texts, tensors and generators in its containers.
    """

    def __init__(self, registered: Iterable[Any], globals_last: bool = False) -> None:
        super().__init__(registered, _VALUES, _SEQUENCES)
        # With `globals_last`, the namespaces that wait for `read_globals`.
        self.postponed: list[Mapping[str, Any]] | None = [] if globals_last else None
        self.leaves: dict[int, tuple[str, Tensor]] = {}
        # Kept alive, so that no later object gets the address of one that has been seen.
        self.positions: list[Any] = []

    def module(self, prefix: str, module: nn.Module, depth: int = 0) -> None:
        attributes = vars(module)
        self.attributes(prefix, attributes, depth, False, _TORCH_ATTRIBUTES)
        for table in _HOOK_TABLES:
            if attributes.get(table):
                self.attributes(
                    prefix, [(type(hook).__name__, hook) for hook in attributes[table].values()], depth
                )
        if self.is_new(type(module)):
            self._class(type(module), depth)

    def _item(
        self, item: Any, name: str, key: Any, contents: list[Any], depth: int, among_globals: bool
    ) -> None:
        """The base class calls it for each item of a container that is no scalar."""
        before = len(contents)
        shown = repr(key) if isinstance(key, PLAIN) else type(key).__name__
        self.add(item, f"{name}[{shown}]", contents, depth, among_globals)
        # Its attributes are recorded separately, but an added attribute must still show here.
        if len(contents) == before and (dataclasses.is_dataclass(item) or _is_own_class(type(item))):
            contents.append(type(item).__name__)

    def _other(self, value: Any, name: str, contents: list[Any], depth: int, among_globals: bool) -> None:
        """The base class calls it for an unseen value that is neither plain nor a built-in container."""
        if issubclass(type(value), Tensor):
            self._tensor(value, name, contents)
        else:
            self.is_new(value)
            self._object(value, name, contents, depth, among_globals)

    def _tensor(self, tensor: Tensor, name: str, contents: list[Any]) -> None:
        # FSDP1 leaves views of its flat parameter on the modules, and frees their memory.
        if nn.parameter.is_lazy(tensor) or tensor.is_meta or is_flat_parameter(tensor._base):
            return
        contents.append(tensor)
        if is_trained_leaf(tensor):
            self.leaves.setdefault(id(tensor), (name, tensor))

    def _object(self, value: Any, name: str, contents: list[Any], depth: int, among_globals: bool) -> None:
        kind = type(value)
        if issubclass(kind, nn.Module):
            self.module(f"{name}.", value, depth)
            tables = (value._parameters, value._buffers, value._modules)
            self.attributes(f"{name}.", [item for table in tables for item in table.items()], depth)
        elif kind is FunctionType:
            self._function(value, depth)
        elif kind is MethodType:
            self.attributes(
                "", [(name, value.__func__), (f"{name}.self", value.__self__)], depth, among_globals
            )
        elif kind in (BuiltinMethodType, MethodWrapperType):
            self.add(value.__self__, name, contents, depth, among_globals=True)
        elif issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
            self.positions.append(_position_of(value))
            self.add(self.positions[-1], name, contents, depth, among_globals=True)
        elif issubclass(kind, functools.partial):
            parts = [value.func, *value.args, *value.keywords.values()]
            inner = [part for part in parts if not isinstance(part, PLAIN)]
            self.attributes(f"{name}.", enumerate(inner), depth, among_globals)
        elif issubclass(kind, ModuleType):
            self._globals(vars(value))
        elif issubclass(kind, type):
            self._class(value, depth)
        elif kind is MappingProxyType:
            self.add(gc.get_referents(value)[0], name, contents, depth, among_globals)
        elif kind is contextvars.ContextVar:
            self.attributes(f"{name}.", [("get()", value.get(None))], depth, among_globals)
        elif _is_own_class(kind) or issubclass(kind, _RECORDS):
            self.attributes(f"{name}.", _attributes_of(value), depth, among_globals)
            self._class(kind, depth)
        elif not among_globals and not kind.__module__.startswith(_NOT_MODEL_STATE):
            self.attributes(f"{name}.", _attributes_of(value), depth)

    def _function(self, function: FunctionType, depth: int) -> None:
        wrapped = vars(function).get("__wrapped__")
        self.attributes("", [(function.__name__, wrapped)], depth, among_globals=True)
        if not is_own_namespace(function.__globals__):
            return
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        variables = [(name, cell.cell_contents) for name, cell in cells if cell != CellType()]
        variables += [
            (f"{function.__name__} default {i}", v) for i, v in enumerate(function.__defaults__ or ())
        ]
        self.attributes("", variables, depth, among_globals=True)
        self.attributes(f"{function.__name__}.", list(vars(function).items()), depth, among_globals=True)
        self._globals(function.__globals__)

    def _class(self, cls: type, depth: int) -> None:
        self.is_new(cls)
        for base in filter(_is_own_class, cls.__mro__):
            if base is not cls and not self.is_new(base):
                continue
            members = [
                (
                    key,
                    getattr(member, "__func__", member)
                    if type(member) in (staticmethod, classmethod)
                    else member,
                )
                for key, member in vars(base).items()
                if not key.startswith("__") or type(member) is FunctionType
            ]
            self.attributes(f"{base.__name__}.", members, depth, among_globals=True)

    def read_globals(self) -> None:
        namespaces, self.postponed = self.postponed or [], None
        for namespace in namespaces:
            self._globals(namespace)

    def _globals(self, namespace: Mapping[str, Any]) -> None:
        if self.postponed is not None:
            return self.postponed.append(namespace)
        if not (is_own_namespace(namespace) and self.is_new(namespace)):
            return
        items = [(key, value) for key, value in namespace.items() if not key.startswith("__")]
        self.attributes(f"{namespace.get('__name__')}.", items, among_globals=True)
