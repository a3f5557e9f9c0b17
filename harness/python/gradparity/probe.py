"""Records the regions of one trial, and makes the interventions that concern them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from gradparity import flavours, frames, gpu
from gradparity.float64 import Float64
from gradparity.state import RegionState, StateWatcher
from gradparity.tensors import fingerprint, size_in_bytes, storage_address, tensors_in
from gradparity.tracing import Tracer, values_of
from gradparity.trial import Trial

_STOP = getattr(torch.utils.checkpoint, "_StopRecomputationError", ())

Arguments = tuple[Any, ...]


def _direct(values: Any) -> list[Tensor]:
    """The tensors that autograd sees among a Function's arguments or results."""
    return [one for one in (values if isinstance(values, tuple) else (values,)) if isinstance(one, Tensor)]


def _copies(args: Arguments) -> Arguments:
    with torch._C.DisableTorchFunction():
        return tuple(one.clone() if isinstance(one, Tensor) else one for one in args)


def _fed(args: Arguments) -> Arguments:
    """What a hook on the embeddings does: the first floating input requires a gradient."""
    if any(one.requires_grad for one in _direct(args)):
        return args
    first = [id(one) for one in _direct(args) if one.is_floating_point()][:1]
    return tuple(one.detach().requires_grad_() if id(one) in first else one for one in args)


class Probe:
    def __init__(self, trial: Trial, recorder: Any, model: torch.nn.Module) -> None:
        self.trial, self.recorder = trial, recorder
        self.modules = {id(module): index for index, module in enumerate(model.modules())}
        self.full = trial.tracing == "full"
        self.watcher = StateWatcher(trial, recorder, model, self.modules)
        # True while a checkpoint is doing its own work, before it calls the region's function.
        self.opening = False
        self.regions = 0
        self.cuda = torch.cuda.is_initialized()
        self.mode: TorchFunctionMode | None = None
        if trial.float64:
            self.mode = Float64()
        elif trial.tracing != "off":
            # Sharding gathers weights at other moments in a recomputation, which is no difference.
            ranks = trial.parallel != "none"
            self.mode = Tracer(
                recorder, self.full, lambda: self.opening or (ranks and frames.in_wrapper_hook())
            )

    def _add_region(self, kind: str, name: str, function: Any, args: Arguments, bypassed: bool) -> int:
        inputs = _direct(args)
        region = self.recorder.add_region(
            kind,
            name,
            frames.chooser_of(function) if self.full else frames.here(),
            bypassed,
            torch.is_grad_enabled(),
            any(one.requires_grad for one in inputs),
            sum(map(size_in_bytes, inputs)),
        )
        if self.full:
            self.recorder.region_inputs(region, values_of(inputs))
        return int(region)

    def _span(
        self,
        region: int,
        state: RegionState | None,
        again: bool,
        run: Callable[[], Any],
        hashed: bool = False,
    ) -> Any:
        self.opening = False
        self.recorder.open_span(region, again)
        raised, stopped, result = False, False, None
        before = torch.cuda.memory_allocated() if self.cuda and not again else None
        try:
            with contextlib.nullcontext() if state is None else state.again() if again else state.forward():
                result = run()
            with torch._C.DisableTorchFunction():
                if before is not None:
                    outputs = gpu.allocated_for([one for _, one in tensors_in(result)])
                    self.recorder.region_memory(region, torch.cuda.memory_allocated() - before, outputs)
                for one in _direct(result) if hashed else ():
                    self.recorder.span_result(fingerprint(one))
            if self.full and not again:
                self.recorder.region_outputs(region, values_of(_direct(result)))
                self.watcher.results(region, result)
            return result
        except BaseException as error:
            stopped = isinstance(error, _STOP)
            raised = not stopped
            raise
        finally:
            results = [] if again else [storage_address(one) for _, one in tensors_in(result)]
            self.recorder.close_span(raised, stopped, results)

    def checkpoint(
        self, plain: Any, function: Any, args: Arguments, kwargs: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        """`plain(function, *args, **options)` is torch's own, and has the function's keywords already."""
        trial, changes = self.trial, self.trial.interventions
        if "force-flavour" in changes:
            options["use_reentrant"] = trial.reentrant
        reentrant = options.get("use_reentrant") is None or bool(options["use_reentrant"])
        bypassed = (
            not trial.checkpointing or "bypass" in changes or trial.only_region not in (-1, self.regions)
        )
        self.regions += 1
        if "inputs-require-grad" in changes and reentrant and torch.is_grad_enabled():
            args = _fed(args)
        if "copy-inputs" in changes:
            args = _copies(args)
        region = self._add_region("reentrant" if reentrant else "non-reentrant", "", function, args, bypassed)
        state = self.watcher.region(region, function, args, kwargs)
        calls = 0

        def run(*inputs: Any, **named: Any) -> Any:
            nonlocal calls
            calls += 1
            if "copy-inputs" in changes:
                inputs = _copies(inputs)
            return self._span(region, state, calls > 1, lambda: function(*inputs, **named), reentrant)

        if bypassed:
            return run(*args, **kwargs)
        if reentrant == trial.reentrant:
            plain = flavours.checkpoint_function(trial.checkpoint, plain)
        with self._opening():
            return plain(run, *args, **options)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if "no-early-stop" in self.trial.interventions:
                stack.enter_context(torch.utils.checkpoint.set_checkpoint_early_stop(False))
            stack.callback(setattr, self, "opening", False)
            self.opening = True
            yield

    def function(self, cls: type, apply: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        if self.opening:
            return apply(*args, **kwargs)
        # Whether it is a checkpoint shows only in its backward, but a checkpoint is handed code.
        code = next((one for one in args if callable(one)), None)
        if code is not None and "inputs-require-grad" in self.trial.interventions and torch.is_grad_enabled():
            args = _fed(args)
        region = self._add_region("function", flavours.title(cls), code, args, False)
        state = self.watcher.region(region, code, args, kwargs) if code is not None else None
        with self.watcher.stashes(region):
            result = self._span(region, state, False, functools.partial(apply, *args, **kwargs))
        for output in _direct(result):
            if getattr(output.grad_fn, "_forward_cls", None) is cls:
                output.grad_fn._gradparity = region, state, self.recorder.step_number()
        return result

    def function_backward(self, backward: Any, ctx: Any, grads: Arguments) -> Any:
        region, state, step = getattr(ctx, "_gradparity", (-1, None, -1))
        if step != self.recorder.step_number():
            return backward(ctx, *grads)
        return self._span(region, state, True, lambda: backward(ctx, *grads))

    def backward(self, run: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        chosen: Any = kwargs.get("inputs", args[4] if len(args) > 4 else ())
        self.recorder.begin_backward(frames.here() if len(chosen) else None)
        if self.full:
            self.recorder.op("backward", frames.here(), "", [], [], [], False)
        # torch lifts a mode while that mode handles a call, and backward is such a call.
        lifted = self.mode is not None and self.mode not in _get_current_function_mode_stack()
        try:
            with self.mode if self.mode and lifted else contextlib.nullcontext():
                return run(*args, **kwargs)
        finally:
            self.recorder.end_backward()
