"""The variants beyond torch's own two. Each takes the place of torch's function in the subject's regions."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from gradparity.common.errors import delegate
from gradparity.common.libraries import need
from gradparity.common.subject import Unsupported
from gradparity.modes.wrapper import Setting

Checkpoint = Callable[..., Any]


class _Both(contextlib.ExitStack):
    """Two contexts as one. Unlike a generator, it can be re-entered by a second backward."""

    def __init__(self, *contexts: Any) -> None:
        super().__init__()
        self.contexts = contexts

    def __enter__(self) -> Any:
        with contextlib.ExitStack() as entered:
            for context in self.contexts:
                delegate(entered.enter_context, context)
            self.push(entered.pop_all())
        return self


def _selective(plain: Checkpoint, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Keeps the results of matmuls and recomputes the rest, the usual policy."""
    aten = torch.ops.aten
    kept = [aten.mm.default, aten.addmm.default, aten.bmm.default]
    own = without_policy(kwargs.get("context_fn", torch.utils.checkpoint.noop_context_fn))

    def contexts() -> Any:
        policy = torch.utils.checkpoint.create_selective_checkpoint_contexts(kept)
        return tuple(map(_Both, own(), policy))

    return plain(function, *args, **{**kwargs, "context_fn": contexts})


def without_policy(context_fn: Callable[[], Any]) -> Callable[[], Any]:
    """The same contexts, less those of selective checkpointing."""
    module = torch.utils.checkpoint.__name__
    return lambda: tuple(
        contextlib.nullcontext() if type(context).__module__ == module else context
        for context in context_fn()
    )


def _offload(plain: Checkpoint, function: Any, *args: Any, **kwargs: Any) -> Any:
    # Without pin_memory a CPU tensor is not copied. With it, it is, even with no GPU.
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return plain(function, *args, **kwargs)


def _deepspeed(plain: Checkpoint, function: Any, *args: Any, **kwargs: Any) -> Any:
    from gradparity.modes import deepspeed_adapter

    return deepspeed_adapter.checkpoint(function, *args)


def _xla(plain: Checkpoint, function: Any, *args: Any, **kwargs: Any) -> Any:
    preserve = kwargs.get("preserve_rng_state", True)
    checkpoint = need("torch_xla.utils.checkpoint").checkpoint
    return delegate(checkpoint, function, *args, preserve_rng_state=preserve)


# For each --checkpoint value, what is called with torch's function. None leaves that as it is.
FUNCTIONS: dict[str, Checkpoint | None] = {
    "as-configured": None,
    "reentrant": None,
    "non-reentrant": None,
    "selective": _selective,
    "offload": _offload,
    "deepspeed": _deepspeed,
    "deepspeed-offload": _deepspeed,
    "xla": _xla,
    "bmtrain": None,
}


def prepare(setting: Setting) -> None:
    """Raises Unsupported if the variant cannot run here."""
    trial, device = setting.trial, setting.options.device
    flavour = trial.checkpoint if trial.checkpointing else ""
    if flavour == "selective" and not hasattr(torch.utils.checkpoint, "create_selective_checkpoint_contexts"):
        raise Unsupported("selective checkpointing needs torch 2.4 or later")
    if flavour == "xla" and device != "xla":
        raise Unsupported("torch_xla's checkpoint needs --device xla")
    if flavour == "bmtrain" and (device != "cuda" or trial.parallel != "none"):
        raise Unsupported("BMTrain needs --device cuda, and is its own wrapper, so --parallel none")
    # A subject that calls DeepSpeed's checkpoint itself needs the adapter's shim as well.
    if flavour.startswith("deepspeed") or "deepspeed" in sys.modules:
        from gradparity.modes import deepspeed_adapter

        if flavour.startswith("deepspeed"):
            deepspeed_adapter.configure(setting)


def checkpoint_function(variant: str, plain: Checkpoint) -> Checkpoint:
    function = FUNCTIONS[variant]
    return functools.partial(function, plain) if function else plain
