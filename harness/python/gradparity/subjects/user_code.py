"""Builds a subject from the user's own file or module."""

import ast
import contextlib
import functools
import gc
import importlib
import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gradparity import _engine
from gradparity._engine import Options
from gradparity.common import frames, source
from gradparity.common.subject import BadSubject, Subject
from gradparity.common.tensors import is_trained_leaf
from gradparity.subjects import train_mode, user_source

_KEYS = ["model", "inputs", "batches", "loss", "enable_checkpointing"]
_SLOW_LIBRARIES = {"transformers", "peft", "timm", "diffusers", "torchvision"}


def import_libraries_of(file: str) -> None:
    """Runs the file's imports of model libraries and none of its own code, so that forks inherit them."""
    # Whatever is wrong with the file is reported when it is loaded.
    with contextlib.suppress(Exception):
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            words = (
                ast.unparse(node).replace(".", " ").split()
                if isinstance(node, ast.Import | ast.ImportFrom)
                else []
            )
            if words and words[1] in _SLOW_LIBRARIES and "," not in words[1]:
                exec(ast.unparse(node), {})


_read: set[str] = set()
# How many entries sys.modules had when it was last looked at, and the name of the last one.
_looked_at = 0, ""


@functools.cache
def _load_own_code_from_source() -> None:
    """Cached bytecode misses an edit that is made within the same second."""
    cached = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not frames.is_own(loader.path):
            return cached(loader, name)
        _read.add(loader.path)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]


def _new_modules() -> list[str]:
    """Those added since the last call. In a fork, touching all names would copy their pages."""
    global _looked_at
    count, last = _looked_at
    names = list(itertools.islice(reversed(sys.modules), max(len(sys.modules) - count, 0) + 1))
    _looked_at = len(sys.modules), names[0]
    # Where an entry was removed, the last one has moved.
    return names if names[-1] == last else list(sys.modules)


def loaded_files() -> list[str]:
    for name in _new_modules():
        file = vars(sys.modules[name]).get("__file__") if isinstance(sys.modules[name], ModuleType) else None
        if isinstance(file, str) and os.path.isabs(file) and frames.is_own(file):
            _read.add(file)
    return sorted(_read)


def own_modules() -> set[str]:
    """The names of the user's modules that are loaded."""
    files = {
        name: vars(each).get("__file__") for name, each in sys.modules.items() if isinstance(each, ModuleType)
    }
    return {
        name
        for name, file in files.items()
        if isinstance(file, str) and os.path.isabs(file) and frames.is_own(file) and name != "__main__"
    }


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
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise BadSubject(f"no module named '{error.name}' in {sys.executable}") from None


def _refuse_a_script(place: str) -> None:
    """Parses the file to check that it can define `build`, since importing a script would run it."""
    nodes = list(ast.walk(ast.parse(Path(place).read_bytes(), place)))
    names = {getattr(node, field, None) for node in nodes for field in ("id", "name", "asname")}
    if names & {"build", "*", "globals", "__getattr__"}:
        return
    functions = [node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.col_offset == 0]
    hint = f"did you mean '{place}:{_engine.nearest('build', functions)}'? For" if functions else "for"
    raise BadSubject(
        f"{place} has no function 'build': {hint} a training script, use: gradparity exec -- python {place}"
    )


def find_function(place: str, function: str) -> tuple[ModuleType, Callable[..., Any]]:
    _load_own_code_from_source()
    sys.argv = [place]
    if not place.endswith(".py"):
        frames.own_packages.add(place.partition(".")[0])
    sys.path.insert(0, os.getcwd())
    module = _import_file(Path(os.path.abspath(place))) if place.endswith(".py") else _import_module(place)
    source.subject_module = module.__name__
    build = getattr(module, function, None)
    if not callable(build):
        own = [
            n for n, v in vars(module).items() if inspect.isfunction(v) and v.__module__ == module.__name__
        ]
        hint = f": did you mean '{place}:{_engine.nearest(function, own)}'?" if own else ""
        raise BadSubject(f"{place} has no function '{function}'{hint}")
    return module, build


def load(place: str, function: str, options: Options) -> Subject:
    if place.endswith(".py") and function == "build":
        _refuse_a_script(place)
    module, build = find_function(place, function)
    try:
        inspect.signature(build).bind()
    except TypeError as error:
        raise BadSubject(f"{place}:{function} must be callable with no arguments: {error}") from None
    result = build()
    subject = from_result(result, f"{place}:{function}", options)
    subject.files = loaded_files
    subject.build_code = functools.partial(user_source.build_code, subject, result, place, module, function)
    return subject


def _leaves() -> list[Tensor]:
    """Those that the garbage collector knows of, which leaves out the frozen objects of the libraries."""
    tensors = [found for found in gc.get_objects() if issubclass(type(found), Tensor)]
    with torch._C.DisableTorchFunction():
        return list(filter(is_trained_leaf, tensors))


def from_result(result: Any, name: str, options: Options) -> Subject:
    """Reads `(model, inputs)`, or the richer mapping."""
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
    given: Any = result.get("batches", [result["inputs"]] if "inputs" in result else [])
    most = options.batches_to_draw(indexed=callable(given))
    if callable(given):
        drawn = list(map(given, range(most)))
        more = True
    else:
        drawn = list(itertools.islice(given, most + 1))
        more = len(drawn) > most
    if not drawn:
        raise BadSubject(f"{name} returns neither inputs nor batches")
    return Subject(
        model,
        drawn[:most],
        loss=result.get("loss"),
        enable=result.get("enable_checkpointing"),
        from_user=True,
        more_batches=more,
        leaves=_leaves(),
        notes=train_mode.start_training(model),
    )
