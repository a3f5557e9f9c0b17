"""The global and thread-local settings that a region can read, as scopes of external state."""

import contextlib
import functools
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn, overrides
from torch.nn.utils import parametrize
from torch.utils import _python_dispatch

from gradparity.common import source
from gradparity.probes.state_scope import StateScope, of_attributes, of_items, of_patches, of_values

# For each setting, its getter and its setter in `torch`. An older torch lacks some.
_SETTINGS = {
    "default_dtype": ("get_default_dtype", "set_default_dtype"),
    "float32_matmul_precision": ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    "deterministic_algorithms": ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    "num_threads": ("get_num_threads", "set_num_threads"),
    **{
        f"backends.cuda.{name}_sdp_enabled": (
            f"backends.cuda.{name}_sdp_enabled",
            f"backends.cuda.enable_{name}_sdp",
        )
        for name in ("flash", "mem_efficient", "math", "cudnn")
    },
    "backends.mha.fastpath_enabled": (
        "backends.mha.get_fastpath_enabled",
        "backends.mha.set_fastpath_enabled",
    ),
    **{
        name: (f"_C._get_{name}", f"_C._set_{name}")
        for name in (
            "sdp_priority_order",
            "math_sdp_allow_fp16_bf16_reduction",
            "mkldnn_enabled",
            "cudnn_enabled",
            "cudnn_benchmark",
            "cudnn_deterministic",
            "cudnn_allow_tf32",
            "cublas_allow_tf32",
        )
    },
}


def _autocast_settings(device: str) -> dict[str, tuple[str, str]]:
    """These functions exist in every torch release."""
    backend, flag = ("gpu", "") if device == "cuda" else ("cpu", "cpu_")
    verbs = {f"autocast_{backend}_dtype": "get", f"autocast_{flag}enabled": "is"}
    return {name: (f"{verb}_{name}", f"set_{name}") for name, verb in verbs.items()}


def _of_settings(kind: str, table: dict[str, tuple[str, str]]) -> StateScope:
    functions: dict[str, list[Any]] = {}
    for name, pair in table.items():
        with contextlib.suppress(AttributeError):
            functions[name] = [functools.reduce(getattr, path.split("."), torch) for path in pair]

    def read() -> dict[str, Any]:
        values = {}
        for name, (get, _) in functions.items():
            # The older getters for TF32 raise once the newer setters have been used.
            with contextlib.suppress(RuntimeError):
                values[name] = get()
        return values

    def write(name: str, value: Any) -> None:
        functions[name][1](value)
        if kind == "autocast":
            torch.clear_autocast_cache()  # As leaving autocast's context does.

    return StateScope(
        "torch.",
        kind,
        -1,
        read,
        write,
        lambda name: f"torch.{table[name][0]}()",
        lambda name: "(torch.{}, torch.{})".format(*table[name]),
    )


def _of_modes(name: str, library: Any, read_stack: Callable[[], list[Any]]) -> StateScope:
    """The subject's modes lie above gradparity's tracer and below those of selective checkpointing."""

    def depth(mode: Any) -> int:
        home = type(mode).__module__
        return -1 if home.startswith("gradparity.") else int(home == "torch.utils.checkpoint")

    def write(_: str, modes: tuple[Any, ...]) -> None:
        others = [mode for mode in read_stack() if depth(mode)]
        for _ in read_stack():
            library._pop_mode()
        for mode in sorted([*others, *modes], key=depth):
            library._push_mode(mode)

    stack = f"{library.__name__}.{read_stack.__name__}"
    return StateScope(
        "torch.",
        "global",
        -1,
        lambda: {name: tuple(mode for mode in read_stack() if not depth(mode))},
        write,
        lambda _: f"{stack}()",
        lambda _: f"modes({library.__name__}, {stack})",
    )


def _of_generators(device: str) -> StateScope:
    generators = {
        "random": (vars(random)["_inst"], "random"),
        "torch": (torch.default_generator, "torch.default_generator"),
    }
    if "numpy" in sys.modules:
        generators["numpy"] = sys.modules["numpy"].random.mtrand._rand, "numpy.random"
    if device == "cuda":
        current = "torch.cuda.default_generators[torch.cuda.current_device()]"
        generators["torch.cuda"] = torch.cuda.default_generators[torch.cuda.current_device()], current
    return of_values("generator", -1, generators)


def _of_variables(module: Any, names: list[str]) -> StateScope:
    owner = source.python_module(module.__name__)
    scope = of_attributes(f"{module.__name__}.", "global", -1, vars(module), owner)
    scope.read = lambda: {name: getattr(module, name) for name in names if hasattr(module, name)}
    return scope


def scopes(device: str) -> Iterator[StateScope]:
    yield _of_generators(device)
    yield _of_settings("autocast", _autocast_settings(device))
    yield _of_settings("global", _SETTINGS)
    yield _of_modes("function_modes", overrides, overrides._get_current_function_mode_stack)
    yield _of_modes("dispatch_modes", _python_dispatch, _python_dispatch._get_current_dispatch_mode_stack)
    yield _of_variables(parametrize, ["_cache_enabled", "_cache"])
    yield _of_variables(nn.modules.module, ["_global_forward_hooks", "_global_forward_pre_hooks"])
    yield of_items("os.environ.", "global", -1, os.environ, "os.environ")
    for name, namespace in [
        ("torch", torch),
        ("torch.nn.functional", nn.functional),
        ("torch.Tensor", torch.Tensor),
    ]:
        yield of_patches(f"{name}.", namespace, name)
