"""Finds and clears the flags with which a model turns its checkpointing on.

A name only makes a candidate. The engine tries each, and keeps those that take regions away.
"""

import contextlib
import dis
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from functools import partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradparity.common import frames, source
from gradparity.common.errors import delegate
from gradparity.common.subject import Subject
from gradparity.modes import switches

_FLAG_NAME = re.compile(
    r"checkpoint|ckpt|recomput|remat|save_mem|low_mem|memory_efficient|(^|_)(gc|ac|cp)($|_)", re.I
)
_NEGATED_NAME = re.compile(r"(^|_)(disabled?|no|skip|without|off)($|_)", re.I)
# On a module, these can mean nothing else.
_CERTAIN_NAME = re.compile(r"(use_)?(grad|gradient|activation)_checkpoint(ing)?|use_checkpoint(ing)?")
_WORD_FOR_ON = re.compile(r"1|true|yes|on|full|selective", re.I)
_FLAG_TYPES = (bool, int, float, str, dict, list, tuple, set)
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_DEEPEST = 4
_LARGEST_CONFIG = 1000

Assign = Callable[[str, Any], None]


class _Place(NamedTuple):
    name: str
    value: Any
    assign: Assign
    expression: str  # For it, in a script that has `model`, `loss` and `batches`.


def _assign_attribute(owner: Any, name: str, value: Any) -> None:
    if value is None and not isinstance(owner, type) and callable(getattr(type(owner), name, None)):
        # An enable method has shadowed this method; the original is still on the class.
        del vars(owner)[name]
    else:
        # A frozen dataclass refuses setattr.
        (type.__setattr__ if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def _assign_variable(function: FunctionType, name: str, value: Any) -> None:
    (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents = value


def _assign_field(place: _Place, name: str, value: Any) -> None:
    place.assign(place.name, place.value._replace(**{name: value}))


class _Places:
    """Where a flag may be: on a module, in the configs and closures that it refers to, on a class or
    among the globals of the user's, in a batch, or in the environment."""

    def __init__(self, subject: Subject, model: nn.Module) -> None:
        self.found: list[_Place] = []
        self.seen: dict[int, Any] = {}
        for path, module in model.named_modules():
            self._attributes(module, source.submodule(path), 0)
        self._enter(_Place("", subject.loss, lambda *_: None, "loss"), 0)
        for index, batch in enumerate(subject.batches):
            self._enter(_Place("", batch, lambda *_: None, f"batches[{index}]"), 0)
        self.found += [
            _Place(name, value, os.environ.__setitem__, source.item("os.environ", name))
            for name, value in os.environ.items()
        ]

    def _add(
        self, items: Iterable[tuple[Any, Any]], assign: Assign, locate: Callable[[str], str], depth: int
    ) -> None:
        for name, value in list(items):
            if isinstance(name, str) and name not in _TORCH_ATTRIBUTES and not name.startswith("__"):
                self.found.append(_Place(name, value, assign, locate(name)))
                self._enter(self.found[-1], depth + 1)

    def _is_new(self, owner: Any) -> bool:
        is_new = id(owner) not in self.seen
        self.seen[id(owner)] = owner
        return is_new

    def _attributes(self, owner: Any, expression: str, depth: int) -> None:
        self._add(
            vars(owner).items(), partial(_assign_attribute, owner), partial(source.member, expression), depth
        )
        for cls in filter(self._is_new, type(owner).__mro__):
            home = sys.modules.get(cls.__module__)
            if home is not None and frames.is_own_namespace(vars(home)):
                for own in [cls, *filter(self._is_new, [home])]:
                    where = source.python_module(home.__name__) if own is home else f"type({expression})"
                    self._add(
                        vars(own).items(), partial(_assign_attribute, own), partial(source.member, where), 1
                    )

    def _enter(self, place: _Place, depth: int) -> None:
        value, kind, where = place.value, type(place.value), place.expression
        if depth > _DEEPEST or issubclass(kind, Tensor | nn.Module | type(os) | type):
            return
        if kind in (bool, int, float, str) or not self._is_new(value):
            return
        if kind is FunctionType:
            if frames.is_own_namespace(value.__globals__):
                cells = zip(value.__code__.co_freevars, value.__closure__ or ())
                variables = [(name, cell.cell_contents) for name, cell in cells if cell != CellType()]
                self._add(
                    variables, partial(_assign_variable, value), partial(source.cell, where, value), depth
                )
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self._add(
                zip(value._fields, value), partial(_assign_field, place), partial(source.member, where), depth
            )
        elif issubclass(kind, dict):
            # A subclass may compute or import its values when asked for them.
            if dict.__len__(value) <= _LARGEST_CONFIG:
                self._add(dict.items(value), value.__setitem__, partial(source.item, where), depth)
        elif issubclass(kind, MutableMapping):
            if len(value) > _LARGEST_CONFIG:
                return
            # Such as OmegaConf's, which raises for a value that it cannot resolve.
            for key in value:
                with contextlib.suppress(Exception):
                    self._add([(key, value[key])], value.__setitem__, partial(source.item, where), depth)
        elif not callable(value) and kind.__dictoffset__:
            self._attributes(value, where, depth)


def _off_values(name: str, value: Any, set_by_switch: bool) -> dict[str, Any]:
    """What may turn it off, by a label that is the same for every flag of that name."""
    if type(value) not in _FLAG_TYPES:
        return {"None": None} if set_by_switch and value is not None else {}
    if value is False and _NEGATED_NAME.search(name):
        return {"True": True}
    if not value:
        return {}
    if isinstance(value, str):
        return {"empty": "", "'none'": "none", "'0'": "0", "None": None}
    if isinstance(value, list | tuple) and all(type(item) is bool for item in value):
        return {"empty": type(value)(False for _ in value)}
    return {"empty": type(value)(), "None": None}


def _names_set_by(switch: Callable[..., Any]) -> set[str]:
    code = getattr(inspect.unwrap(switch), "__code__", None)
    if code is None or not frames.is_subject(code.co_filename):
        return set()
    stores = ("STORE_ATTR", "STORE_GLOBAL")
    names = {step.argval for step in dis.get_instructions(code) if step.opname in stores}
    return names | {constant for constant in code.co_consts if isinstance(constant, str)}


def _candidates(subject: Subject, model: nn.Module, of_script: bool) -> Iterator[tuple[str, _Place, Any]]:
    written: set[str] = set()
    for switch in [subject.enable, *map(switches.switch_of, switches.owners(model))]:
        if switch is not None:
            written |= _names_set_by(switch)
    for place in _Places(subject, model).found:
        # A script's globals hold much else, such as the path or the contents of a saved model.
        if (
            of_script
            and not isinstance(place.value, bool | int)
            and not (isinstance(place.value, str) and _WORD_FOR_ON.fullmatch(place.value))
        ):
            continue
        if place.name in written or _FLAG_NAME.search(place.name):
            set_by_switch = place.name in written
            for label, value in _off_values(place.name, place.value, set_by_switch).items():
                if value is not None or place.assign != os.environ.__setitem__:
                    yield f"{place.name}={label}", place, value


def find(subject: Subject, model: nn.Module, of_script: bool = False) -> list[str]:
    """The changes to try, such as `use_checkpoint=empty`, with the likeliest first."""
    changes = dict.fromkeys(change for change, _, _ in _candidates(subject, model, of_script))
    return sorted(changes, key=lambda change: not _CERTAIN_NAME.fullmatch(change.partition("=")[0]))


def clear(subject: Subject, model: nn.Module, changes: list[str], of_script: bool = False) -> None:
    if not changes:
        return
    for change, place, value in _candidates(subject, model, of_script):
        if change in changes:
            delegate(place.assign, place.name, value)


def clearing_code(subject: Subject, model: nn.Module, changes: list[str]) -> list[str]:
    """The statements that do what `clear` does."""
    candidates = _candidates(subject, model, False) if changes else ()
    return [f"{place.expression} = {value!r}" for change, place, value in candidates if change in changes]


def has_enabled_flag(model: nn.Module) -> bool:
    return any(
        value is True and _CERTAIN_NAME.fullmatch(name)
        for module in model.modules()
        for name, value in (vars(type(module)) | vars(module)).items()
    )
