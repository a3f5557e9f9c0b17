"""Builds a subject from the user's own file or module."""

import importlib
import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from gradparity import _engine
from gradparity.subject import BadSubject, Subject

_KEYS = ["model", "inputs", "batches", "loss", "enable_checkpointing"]


def _import_file(path: Path) -> ModuleType:
    """Imports it as part of its package if it has one, so that its own imports work either way."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(path.parent), str(root)]
    name = ".".join(parts)
    if parts[0] in sys.modules:
        name = f"gradparity_subject_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the source, since cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise BadSubject(f"no module named '{error.name}' in {sys.executable}") from None


def load(place: str, function: str, batches: int) -> Subject:
    sys.argv = [place]
    sys.path.insert(0, os.getcwd())
    module = _import_file(Path(place).absolute()) if place.endswith(".py") else _import_module(place)
    build = getattr(module, function, None)
    if not callable(build):
        own = [
            n for n, v in vars(module).items() if inspect.isfunction(v) and v.__module__ == module.__name__
        ]
        hint = f": did you mean '{place}:{_engine.nearest(function, own)}'?" if own else ""
        raise BadSubject(f"{place} has no function '{function}'{hint}")
    try:
        inspect.signature(build).bind()
    except TypeError as error:
        raise BadSubject(f"{place}:{function} must be callable with no arguments: {error}") from None
    return from_result(build(), f"{place}:{function}", batches)


def from_result(result: Any, name: str, batches: int) -> Subject:
    """Reads `(model, inputs)`, or the richer mapping. `batches` is the most that a case uses."""
    if isinstance(result, tuple | list) and len(result) == 2:
        result = {"model": result[0], "inputs": result[1]}
    if not isinstance(result, Mapping):
        raise BadSubject(f"{name} must return (model, inputs) or a dict, not {type(result).__name__}")
    for key in result:
        if key not in _KEYS:
            raise BadSubject(
                f"{name} returns the key '{key}': did you mean '{_engine.nearest(str(key), _KEYS)}'?"
            )
    model = result.get("model")
    if not isinstance(model, nn.Module):
        raise BadSubject(f"{name} must return a torch.nn.Module as its model, not {type(model).__name__}")
    # They are drawn now, since a loader's threads and processes would not survive a fork.
    source: Any = result.get("batches", [result["inputs"]] if "inputs" in result else [])
    drawn = list(itertools.islice(map(source, range(batches)) if callable(source) else source, batches))
    if not drawn:
        raise BadSubject(f"{name} returns neither inputs nor batches")
    enable: Callable[[nn.Module, bool], Any] | None = result.get("enable_checkpointing")
    return Subject(model, drawn, result.get("loss"), enable)
