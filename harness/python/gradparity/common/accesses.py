"""Tells the log of accesses what libc cannot see: which module is sought, and which variable is read."""

import importlib.metadata
import os
import sys
from collections.abc import Callable
from importlib.machinery import FileFinder, ModuleSpec
from types import CodeType, FrameType
from typing import Any

from gradparity._engine import Use, log_access, unlogged
from gradparity.common import frames
from gradparity.common.errors import delegate

_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")


def _log_imports() -> None:
    """An import lists each folder on the path, yet depends only on the entries of one name."""
    plain = FileFinder.find_spec

    def find_spec(finder: FileFinder, name: str, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = unlogged(plain, finder, name, target)
        origin = spec and spec.origin
        if origin:
            log_access(Use.imported, os.fsencode(origin))
        if not origin or frames.is_own(origin):
            place = os.path.join(os.path.abspath(finder.path), name.rpartition(".")[2])
            log_access(Use.searched_for_module, os.fsencode(place))
        return spec

    FileFinder.find_spec = find_spec  # type: ignore[assignment,method-assign]
    # The interpreter has searched these as it started.
    started_with = {name.partition(".")[0] for name in sys.modules} | {"sitecustomize", "usercustomize"}
    for folder in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        if frames.is_own(folder := os.path.join(os.path.abspath(folder), "")):
            log_access(Use.not_listed, os.fsencode(folder))
            for name in started_with:
                log_access(Use.searched_for_module, os.fsencode(folder + name))


def _log_metadata() -> None:
    metadata: Any = importlib.metadata
    children, files = metadata.FastPath.children, metadata.Distribution.files.fget

    def logged_children(folder: Any) -> Any:
        log_access(Use.searched_for_packages, os.fsencode(os.path.abspath(folder.root)))
        return unlogged(children, folder)

    metadata.FastPath.children = logged_children
    # It looks at each file of a package, and its list differs with the place of the environment.
    metadata.Distribution.files = property(lambda distribution: unlogged(files, distribution))


def _reader(frame: FrameType) -> FrameType:
    """The code that asks os.environ."""
    while frame.f_back and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        frame = frame.f_back
    return frame


def _reads_for_subject(reader: FrameType) -> bool:
    """Not so for gradparity's probes, or for a library that looks for its settings as it is imported."""
    if frames.is_ours(reader.f_code.co_filename):
        return False
    while reader.f_back and reader.f_code.co_name != "<module>":
        reader = reader.f_back
    return reader.f_back is None or frames.is_own(reader.f_code.co_filename)


def _log_variables(environ: Any) -> None:
    """os.environ converts each key that passes through it, in or out, with these two functions."""
    encode: Callable[[str], Any] = environ.encodekey
    decode = environ.decodekey
    # The code that last went through all variables. It looks each one up as well.
    iterating: list[tuple[CodeType, int]] = []

    def encodekey(name: str) -> Any:
        key = delegate(encode, name)
        reader = _reader(sys._getframe(1))
        if (reader.f_code, reader.f_lineno) not in iterating:
            log_access(Use.variable, key)
        return key

    def decodekey(key: Any) -> Any:
        reader = _reader(sys._getframe(1))
        iterating[:] = [(reader.f_code, reader.f_lineno)]
        if _reads_for_subject(reader):
            log_access(Use.variable, b"*")
        return decode(key)

    for function in (encodekey, decodekey):
        # As torch.compiler.assume_constant_result does: Dynamo calls it, and breaks no graph.
        vars(function)["_dynamo_marked_constant"] = True
        setattr(environ, function.__name__, function)


def install() -> None:
    """Call it before the libraries are imported."""
    _log_imports()
    _log_metadata()
    _log_variables(os.environ)
    _log_variables(os.environb)
