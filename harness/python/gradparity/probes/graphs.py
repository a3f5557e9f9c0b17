"""Records the graphs that torch.compile runs, and keeps the probes out of what it compiles.

Only the trial decides whether code under torch.compile is compiled or runs eagerly.
"""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
from torch._dynamo import eval_frame

from gradparity._engine import Recorder
from gradparity.common import frames
from gradparity.common.errors import delegate
from gradparity.common.patching import CAN_COMPILE
from gradparity.probes import interpose

_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
# The code of these packages runs between the frames of a compiled function, after a graph break.
_PROBES = ("gradparity.common.", "gradparity.probes.", "gradparity.command.", "gradparity.modes.disabling")

_numbers = itertools.count()
_subjects_stance: Any = None  # Set for as long as eager mode is forced.


def has_memory_budget() -> bool:
    return bool(getattr(torch._functorch.config, "activation_memory_budget", 1) < 1)


def _code_in(value: Any) -> Iterator[CodeType]:
    if isinstance(value, CodeType):
        yield value
        inner: Any = value.co_consts
    elif isinstance(value, FunctionType):
        inner = [inspect.unwrap(value).__code__]
    else:
        inner = vars(value).values() if isinstance(value, type) and "gradparity" in value.__module__ else ()
    for each in inner:
        yield from _code_in(each)


def _never_compile_probes() -> None:
    """As frames of their own, that is. Dynamo still follows a call into them, and finds a plain call."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith(_PROBES) else ():
            for code in _code_in(value):
                if frames.is_ours(code.co_filename):
                    eval_frame.skip_code(code)


def _set_eager(eager: bool) -> None:
    """Unlike torch.compiler.set_stance, it also works inside a compiled function."""
    global _subjects_stance
    if eager and _subjects_stance is None:
        _subjects_stance, eval_frame._stance = eval_frame._stance, eval_frame.DynamoStance("force_eager")
    elif not eager and _subjects_stance is not None:
        _subjects_stance, eval_frame._stance = None, _subjects_stance


def _watch_entries(name: str) -> None:
    """Dynamo's function of that name gets a callback whenever code under torch.compile is entered."""
    plain = getattr(eval_frame, name)

    def with_callback(callback: Any) -> Any:
        if not callback or interpose.compiling:
            return plain(callback)
        interpose.before_region()
        probe = interpose.active
        compiles = CAN_COMPILE and probe is not None and probe.trial.may_compile
        if probe:
            probe.recorder.compiled_call(is_compiled=compiles, has_memory_budget=has_memory_budget())
        if CAN_COMPILE:
            _set_eager(not compiles)
        return plain(callback)

    setattr(eval_frame, name, with_callback)


def _pause_while_compiling() -> None:
    """The compiler runs modules and backward passes of its own, on tensors with no values."""
    from torch._dynamo import convert_frame

    plain = convert_frame._compile

    def compile_frame(*args: Any, **kwargs: Any) -> Any:
        probe = interpose.active
        if probe is None:
            return delegate(plain, *args, **kwargs)
        interpose.active, interpose.compiling = None, probe
        probe.recorder.compiling(True)
        interpose.report_progress()
        try:
            return delegate(plain, *args, **kwargs)
        finally:
            probe.recorder.compiling(False)
            interpose.report_progress()
            interpose.active, interpose.compiling = probe, None

    convert_frame._compile = compile_frame


def _bypass_regions() -> None:
    """In a control, Dynamo traces the function of a checkpoint as a plain call."""
    from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable as Variable

    plain = Variable.call_function

    def call_function(variable: Any, translator: Any, args: Any, kwargs: Any) -> Any:
        if not (interpose.compiling and interpose.compiling.trial.bypasses_all):
            return delegate(plain, variable, translator, args, kwargs)
        named = {name: value for name, value in kwargs.items() if name not in _OPTIONS}
        return delegate(args[0].call_function, translator, list(args[1:]), named)

    Variable.call_function = call_function


def _reporting(compiled: Callable[..., Any], **graph: Any) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        if interpose.active:
            Recorder.graph(interpose.active.recorder, **graph)
        return delegate(compiled, *args, **kwargs)

    return run


def _watch_graphs() -> None:
    from torch._dynamo.output_graph import OutputGraph

    plain = OutputGraph.call_user_compiler

    def call_user_compiler(output: Any, module: torch.fx.GraphModule, *args: Any) -> Any:
        if not interpose.compiling:
            return delegate(plain, output, module, *args)
        trial, code = interpose.compiling.trial, output.root_tx.f_code
        if trial.has("aot-eager"):
            output.compiler_fn = torch._dynamo.lookup_backend("aot_eager")
        nodes = [node for part in module.modules() if hasattr(part, "graph") for node in part.graph.nodes]
        regions = sum(str(node.target).endswith("_activation_checkpoint") for node in nodes)
        has_budget = any("memory_budget" in str(node.meta.get("custom", "")) for node in nodes)
        drops_budget = has_memory_budget() and trial.bypasses_all
        with torch._functorch.config.patch({"activation_memory_budget": 1.0} if drops_budget else {}):
            has_budget |= has_memory_budget()
            compiled = delegate(plain, output, module, *args)
        return _reporting(
            compiled,
            number=next(_numbers),
            site=(code.co_filename, code.co_firstlineno) if frames.is_subject(code.co_filename) else ("", 0),
            backend=getattr(output.compiler_fn, "_compiler_name", ""),
            regions=regions,
            has_budget=has_budget,
        )

    OutputGraph.call_user_compiler = call_user_compiler


def install() -> None:
    if not CAN_COMPILE:
        torch._dynamo.config.disable = True
        _watch_entries("set_eval_frame")
        return
    _never_compile_probes()
    _watch_entries("_callback_from_stance")
    _pause_while_compiling()
    _bypass_regions()
    _watch_graphs()
