"""Applies the compile axis."""

import contextlib

import torch
from torch import nn

from gradparity._engine import Trial
from gradparity.common.libraries import need
from gradparity.common.patching import CAN_COMPILE
from gradparity.common.subject import BadSubject, Unsupported
from gradparity.modes.wrapper import Setting

VALUES = ["off", "blocks", "whole"]

# That of the last trial in this process which could compile.
_graph_key: str | None = None


def check_backend(name: str) -> None:
    known = torch._dynamo.list_backends(exclude_tags=())
    if name not in known:
        raise BadSubject(
            f"--compile-backend: torch {torch.__version__} has no '{name}'; try inductor or aot_eager"
        )


def warm_inductor() -> None:
    """Does what each process would do before it can load a kernel from torch's cache.

    That is hashing the files of torch and Triton, and running the C++ preprocessor on a header.
    """
    # These are torch's private functions. What fails here is done, or reported, by the first trial.
    with contextlib.suppress(Exception):
        cache = need("torch._inductor.codecache")
        cache.torch_key()
        cache.triton_key()
        cache.CppPythonBindingsCodeCache.load_pybinding(["float*"], 'extern "C" void kernel(float*) {}')


def choose_random_numbers(trial: Trial, undo: contextlib.ExitStack) -> None:
    if trial.has("eager-random"):
        undo.enter_context(need("torch._inductor.config").patch(fallback_random=True))


def apply(model: nn.Module, setting: Setting, undo: contextlib.ExitStack) -> None:
    global _graph_key
    trial = setting.trial
    choose_random_numbers(trial, undo)
    if trial.compile == "off" or not trial.may_compile:
        return
    if not CAN_COMPILE or setting.options.device == "xla":
        raise Unsupported("--compile needs torch 2.6 or later, and a CPU or a GPU")
    # Dynamo's guards miss some of what trials differ in, such as hooks.
    if _graph_key not in (None, trial.graph_key):
        torch._dynamo.reset()
    _graph_key = trial.graph_key
    backend = setting.options.compile_backend
    for path in trial.layout.blocks if trial.compile == "blocks" else [""]:
        model.get_submodule(path).compile(**({"backend": backend} if backend else {}))
