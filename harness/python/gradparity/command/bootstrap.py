"""Seeds a command's Python process, and installs the hooks once it imports torch itself."""

import contextlib
import importlib.util
import os
import random
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gradparity.command import fork_server

# These only start the processes that train.
_LAUNCHER = re.compile(
    r"(.*/)?(torchrun|accelerate|accelerate-launch|deepspeed)"
    r"|torch\.distributed\.(run|launch)|accelerate\.commands\..*|deepspeed\.launcher\..*"
)


class _AfterImport:
    """An import hook that calls a function right after a module has been imported."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions = actions
        self.finding = False

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.actions or self.finding:
            return None
        self.finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self.actions.pop(name, lambda _: None)(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _seed() -> int:
    """Ranks that set no seed draw different numbers, and so they do here."""
    return (int(os.environ["GRADPARITY_SEED"]) + int(os.environ.get("RANK") or 0)) % 2**32


def _seed_numpy(numpy_random: Any) -> None:
    numpy_random.seed(_seed())
    # Where `default_rng()` takes its entropy from.
    numpy_random.bit_generator.randbits = random.Random(_seed()).getrandbits


def _log_safetensors(safetensors: Any) -> None:
    """It renames its file into place without the C library, where the log of changes cannot see it."""
    serialize_file = safetensors.serialize_file

    def logged(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(OSError):
            if os.path.lexists(filename):
                os.unlink(filename)
            open(filename, "x").close()
        return serialize_file(tensors, filename, *args, **kwargs)

    safetensors.serialize_file = logged


def _watch_torch(torch: Any) -> None:
    if importlib.util.find_spec("gradparity._engine") is None:
        problem = f"this gradparity was not built for Python {sys.version.split()[0]}"
        print(f"ImportError: {problem}: install it there, and run that one", file=sys.stderr)
        os._exit(1)
    torch.manual_seed(_seed())
    importlib.import_module("gradparity.command.hooks").install()


def start() -> None:
    program = next((word for word in getattr(sys, "orig_argv", [])[1:] if not word.startswith("-")), "")
    if _LAUNCHER.fullmatch(program):
        return
    random.seed(_seed())
    sys.meta_path.insert(
        0, _AfterImport({"numpy.random": _seed_numpy, "safetensors": _log_safetensors, "torch": _watch_torch})
    )
    fork_server.start_after_imports()
