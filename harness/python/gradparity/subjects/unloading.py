"""Takes a user's subject out of its process again, so that CUDA need not start anew for the next trial.

The next trial imports and builds the subject afresh. That is as good as a new process only if
libraries keep nothing of the last one, which is checked here.
"""

import ast
import gc
import os
import sys
import threading
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from gradparity.common import frames
from gradparity.probes import settings
from gradparity.probes.state_scope import StateScope, of_attributes
from gradparity.probes.state_values import ABSENT, PLAIN, token
from gradparity.subjects import user_code

# These keep a model's state in the model. Any other library may keep it where nothing here looks.
_STATELESS = {"torch", "torchvision", "numpy", "einops", "safetensors", "accelerate", "transformers", "peft"}
_STATELESS |= {"timm", "diffusers", "pytest", "gradparity", "__main__", *sys.stdlib_module_names}


def _imported_by(file: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(Path(file).read_bytes()))) if file.endswith(".py") else []
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {
        node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level
    }


def _uses_other_libraries(names: set[str], own: set[str]) -> bool:
    """`names` are the modules of the model's classes, and `own` those that will be imported again."""
    names = names.union(*(_imported_by(str(sys.modules[name].__file__)) for name in own))
    packages = {name.partition(".")[0] for name in names if name in sys.modules and name not in own}
    return bool(packages - _STATELESS)


def _settings() -> list[StateScope]:
    """Each trial seeds the generators."""
    device = "cuda" if torch.cuda.is_initialized() else "cpu"
    return [scope for scope in settings.scopes(device) if scope.kind != "generator"]


def _library_variables(model: nn.Module, forgotten: set[str]) -> list[StateScope]:
    """The class attributes and the globals of those of the model's classes that will stay loaded."""
    classes = {base for module in model.modules() for base in type(module).__mro__}
    kept = [cls for cls in classes if cls.__module__ in sys.modules.keys() - forgotten - {"__main__"}]
    kept = [cls for cls in kept if cls.__module__.partition(".")[0] not in ("torch", "builtins")]
    owners: list[Any] = [*kept, *{sys.modules[cls.__module__] for cls in kept}]
    return [of_attributes("", "global", -1, vars(owner), "") for owner in owners]


def _tokens(scopes: list[StateScope]) -> list[dict[str, Any]]:
    return [
        {key: token(value, 2) for key, value in scope.read().items() if not key.startswith("__")}
        for scope in scopes
    ]


def _tensors(objects: list[Any]) -> set[tuple[int, int]]:
    with torch._C.DisableTorchFunction():
        return {
            (id(found), 0 if found.is_inference() else found._version)
            for found in objects
            if issubclass(type(found), Tensor) and not nn.parameter.is_lazy(found)
        }


def _is_subjects(found: Any) -> bool:
    if type(found) is FunctionType:
        return frames.is_own_namespace(found.__globals__)
    return issubclass(type(found), nn.Parameter)


class Unloader:
    """Made before the subject is built."""

    def __init__(self) -> None:
        self.modules, self.path, self.folder = set(sys.modules), list(sys.path), os.getcwd()
        self.settings = [(scope, dict(scope.read())) for scope in _settings()]

    def built(self, model: nn.Module) -> None:
        self.scopes = _settings() + _library_variables(model, user_code.own_modules() - self.modules)
        self.homes = {cls.__module__ for module in model.modules() for cls in type(module).__mro__}
        self.tokens = _tokens(self.scopes)
        # The garbage collector does not list what the warm parent had loaded.
        self.tensors = _tensors(gc.get_objects())
        self.threads = set(threading.enumerate())

    def _undo_the_build(self) -> bool:
        """False if it has set something that is no plain value, such as a mode of torch."""
        for name in user_code.own_modules() - self.modules:
            del sys.modules[name]
        sys.path[:] = self.path
        os.chdir(self.folder)
        for scope, before in self.settings:
            now = scope.read()
            for key in before.keys() | now.keys():
                old, new = before.get(key, ABSENT), now.get(key, ABSENT)
                if old is new or old == new:
                    continue
                if not all(value is ABSENT or isinstance(value, PLAIN) for value in (old, new)):
                    return False
                scope.write(key, old)
        return True

    def unload(self) -> bool:
        """Call it once the host has let go of the subject. True if nothing is left of it."""
        if _uses_other_libraries(self.homes, user_code.own_modules() - self.modules):
            return False
        steps_left_no_trace = (
            _tokens(self.scopes) == self.tokens and set(threading.enumerate()) <= self.threads
        )
        if not (steps_left_no_trace and self._undo_the_build()):
            return False
        gc.collect()
        # Whatever a library still holds of the subject, such as a patch or a hook, keeps its code alive.
        survivors = gc.get_objects()
        return not any(map(_is_subjects, survivors)) and _tensors(survivors) <= self.tensors
