"""Records the regions of one trial, and makes the interventions that concern them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from gradparity._engine import Recorder, Trial
from gradparity.common import frames
from gradparity.common.errors import delegate
from gradparity.common.subject import Unsupported
from gradparity.common.tensors import (
    direct_tensors,
    fingerprint,
    has_values,
    readable,
    size_in_bytes,
    storage_address,
    tensors_in,
)
from gradparity.modes import disabling, flavours
from gradparity.modes.backward_thread import BackwardThread
from gradparity.modes.float64 import Float64
from gradparity.probes import caller, hooks, interventions, transforms
from gradparity.probes.repeated_calls import RepeatedCalls
from gradparity.probes.state import RegionState, StateWatcher
from gradparity.probes.tracing import Tracer, identity, values_of

_STOP = getattr(torch.utils.checkpoint, "_StopRecomputationError", ())

Arguments = tuple[Any, ...]


def _forward_context(context_fn: Callable[[], Any] | None) -> Any:
    """What a region's forward runs in. It is part of the model, so a control keeps it."""
    return contextlib.nullcontext() if context_fn is None else delegate(context_fn)[0]


def _in_context(context: Any) -> Iterator[None]:
    with context:
        yield


class Probe:
    def __init__(self, trial: Trial, recorder: Recorder, model: torch.nn.Module) -> None:
        self.trial, self.recorder = trial, recorder
        self.modules = {id(module): index for index, module in enumerate(model.modules())}
        self.full = trial.tracing == "full"
        self.watcher = StateWatcher(trial, recorder, model)
        self.repeated_calls = RepeatedCalls(self.watcher)
        self.repeated_modules = frozenset(trial.repeated_modules)
        hooks.gradient_hooks(model, trial, recorder)
        if self.full:
            for name, tensor in (*model.named_parameters(), *model.named_buffers()):
                recorder.name_tensor(identity(tensor), name)
        self.recomputing = 0  # How many of torch's regions are being recomputed.
        # True while a checkpoint is doing its own work, before it calls the region's function.
        self.opening = False
        self.regions = 0
        # True while a training script is between passes.
        self.paused = False
        self.thread = threading.get_ident()
        self.backward_thread: BackwardThread | None = None
        self.mode: TorchFunctionMode | None = None
        if trial.float64:
            self.mode = Float64(lambda: self.paused)
        elif trial.tracing != "off":
            # Sharding gathers weights at other moments in a recomputation, which must not count.
            ranks = torch.distributed.is_initialized()
            self.mode = Tracer(
                recorder,
                self.full,
                lambda: self.opening or self.paused or (ranks and frames.in_wrapper_hook()),
                gradients=trial.traces_gradients,
            )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around the subject's passes."""
        with (
            self.watcher.lines.watching(),
            hooks.saved_tensor_hooks(self.trial, self.recorder),
            self.mode or contextlib.nullcontext(),
        ):
            yield

    def watch_call(self, index: int, module: torch.nn.Module, args: Arguments, kwargs: dict[str, Any]) -> Any:
        """A context for a module's call. It is needed only where external state is watched."""
        for state in self.watcher.open:
            state.about_to_call(module)
        if self.full:
            self.recorder.call_site(frames.here())
        if index in self.repeated_modules:
            return self.repeated_calls.around(module, args, kwargs)
        return contextlib.nullcontext()

    def _add_region(
        self, kind: str, function: Any, args: Arguments, bypassed: bool, custom: type | None = None
    ) -> int:
        inputs = direct_tensors(args)
        site = frames.chooser_of(function) if self.full else frames.here()
        region = self.recorder.add_region(
            kind,
            function=custom.__name__ if custom else "",
            library=custom.__module__.partition(".")[0] if custom else "",
            site=site,
            bypassed=bypassed,
            grad_enabled=torch.is_grad_enabled(),
            any_input_requires_grad=any(tensor.requires_grad for tensor in inputs),
            input_bytes=sum(map(size_in_bytes, inputs)),
            handed_code=function is not None,
        )
        if self.full:
            self.recorder.region_inputs(region, values_of(inputs))
            if custom:
                self.recorder.region_variable(region, caller.apply_variable(custom))
            if transform := transforms.around(site):
                self.recorder.feature("func-transform", transform)
        return region

    def _watch_gradients(self, region: int, outputs: list[Tensor]) -> None:
        report = functools.partial(self.recorder.output_gradient, self.recorder.step_number(), region)

        def arrived(gradient: Tensor | None) -> None:
            with torch._C.DisableTorchFunction():
                if gradient is not None and has_values(gradient):
                    report("nonzero" if readable(gradient).any() else "zero")

        for output in outputs:
            if output.grad_fn is not None:
                report("unreached")
                output.register_hook(arrived)

    @contextlib.contextmanager
    def _span(
        self, region: int, state: RegionState | None, is_recompute: bool, reentrant: bool = False
    ) -> Iterator[list[Any]]:
        """Around one run of a region's code, which appends its result to the list."""
        self.opening = False
        self.recorder.open_span(region, is_recompute)
        raised, stopped = False, False
        results: list[Any] = []
        outputs: list[Tensor] = []
        is_other_thread = threading.get_ident() != self.thread
        if is_other_thread and self.full:
            self.recorder.feature("other-thread", frames.here())
        try:
            watch = state and (state.recomputation if is_recompute else state.forward)
            # Each thread has a trace function of its own.
            lines = self.watcher.lines.watching() if is_other_thread else contextlib.nullcontext()
            with lines, watch() if watch else contextlib.nullcontext():
                yield results
            result = results.pop() if results else None
            with torch._C.DisableTorchFunction():
                # A reentrant region's outputs get their graph in the recomputation.
                if reentrant or not is_recompute:
                    outputs = [output for _, output in tensors_in(result)]
                    self._watch_gradients(region, outputs)
                if reentrant:
                    for output in direct_tensors(result):
                        self.recorder.span_result(fingerprint(output))
            if self.full and not is_recompute:
                self.recorder.region_outputs(region, values_of(direct_tensors(result)))
                self.watcher.results(region, result)
        except BaseException as error:
            stopped = isinstance(error, _STOP)
            raised = not stopped
            if self.full and (site := transforms.that_raised(error)):
                self.recorder.feature("func-transform", site)
            raise
        finally:
            with torch._C.DisableTorchFunction():
                self.recorder.close_span(
                    raised=raised, stopped_early=stopped, results=list(map(storage_address, outputs))
                )

    def _run_span(
        self,
        region: int,
        state: RegionState | None,
        is_recompute: bool,
        run: Callable[[], Any],
        reentrant: bool = False,
    ) -> Any:
        with self._span(region, state, is_recompute, reentrant) as results:
            result = run()
            results.append(result)
        return result

    def _bypasses_next_region(self) -> bool:
        self.regions += 1
        return self.trial.bypasses(self.regions - 1)

    def checkpoint(
        self, plain: Any, function: Any, args: Arguments, kwargs: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        """`plain(function, *args, **options)` is torch's own, and has the function's keywords already."""
        trial = self.trial
        if trial.forces_flavour:
            interventions.set_use_reentrant(options, trial.variant.reentrant, kwargs)
        reentrant = options.get("use_reentrant") is None or bool(options["use_reentrant"])
        bypassed = self._bypasses_next_region()
        if trial.has("inputs-require-grad") and reentrant and torch.is_grad_enabled():
            args = interventions.with_input_requiring_grad(args)
        if trial.has("copy-inputs"):
            args = interventions.copies(args)
        region = self._add_region("reentrant" if reentrant else "non-reentrant", function, args, bypassed)
        if self.full:
            self.recorder.region_variable(region, caller.checkpoint_variable())
        state = self.watcher.region(region, function, args, kwargs)
        site = frames.here()
        calls, step, grad_enabled = 0, self.recorder.step_number(), torch.is_grad_enabled()

        def run(*inputs: Any, **named: Any) -> Any:
            nonlocal calls
            if step != self.recorder.step_number():  # The record of its own step is closed.
                return delegate(function, *inputs, **named)
            calls += 1
            return self._run_span(region, state, calls > 1, lambda: call(inputs, named, calls > 1), reentrant)

        def call(inputs: Arguments, named: dict[str, Any], is_recompute: bool) -> Any:
            if self.full:
                self.recorder.span_inputs(values_of(direct_tensors(inputs)))
            if trial.has("copy-inputs"):
                inputs = interventions.copies(inputs)
            if trial.has("grad-in-forward") and reentrant and not (is_recompute or bypassed) and grad_enabled:
                return interventions.with_grad_enabled(lambda: delegate(function, *inputs, **named))
            self.recomputing += is_recompute
            try:
                return frames.called_from(site, lambda: delegate(function, *inputs, **named))
            finally:
                self.recomputing -= is_recompute

        if bypassed:
            with _forward_context(options.get("context_fn")):
                return run(*args, **kwargs)
        if self.full and (options.get("context_fn") or trial.variant.keeps_results):
            self.recorder.feature("context-fn", frames.chooser_of(function))
        if trial.has("no-selective-policy") and not reentrant and "context_fn" in options:
            options["context_fn"] = flavours.without_policy(options["context_fn"])
        without_policy = trial.has("no-selective-policy") and trial.variant.keeps_results
        if reentrant == trial.variant.reentrant and not without_policy:
            plain = flavours.checkpoint_function(trial.checkpoint, plain)
        with self._opening():
            result = plain(run, *args, **options)
        return interventions.copies(result) if trial.has("copy-outputs") else result

    def composable(
        self,
        start: Callable[[Any], Iterator[None]],
        module: torch.nn.Module,
        args: Arguments,
        kwargs: dict[str, Any],
        context_fn: Callable[[], Any] | None,
    ) -> Iterator[None]:
        """Stands in for torch's generator, `start(function)`, which yields while the forward runs."""
        if self.trial.checkpointing and flavours.FUNCTIONS[self.trial.checkpoint]:
            raise Unsupported(f"{self.trial.checkpoint} cannot take the place of the composable checkpoint")
        bypassed = self._bypasses_next_region()
        region = self._add_region("non-reentrant", module, args, bypassed)
        state, site = self.watcher.region(region, module, args, kwargs), frames.here()

        def recompute(*inputs: Any, **named: Any) -> Any:
            call = functools.partial(delegate, module, *inputs, **named)
            return self._run_span(region, state, True, lambda: frames.called_from(site, call))

        steps = _in_context(_forward_context(context_fn)) if bypassed else start(recompute)
        with self._opening():
            delegate(next, steps)
        with (
            self._span(region, state, False) as results,
            module.register_forward_hook(lambda _, inputs, output: results.append(output), prepend=True),
        ):
            yield
        delegate(next, steps, None)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.trial.has("no-early-stop"):
                stack.enter_context(torch.utils.checkpoint.set_checkpoint_early_stop(False))
            stack.callback(setattr, self, "opening", False)
            self.opening = True
            yield

    def function(self, cls: type, apply: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        if self.opening:
            return delegate(apply, *args, **kwargs)
        trial, name = self.trial, cls.__name__
        # Only its backward proves that it is a checkpoint, but a callable argument suggests so.
        code = next((arg for arg in args if callable(arg)), None)
        if code is not None and trial.has("inputs-require-grad") and torch.is_grad_enabled():
            args = interventions.with_input_requiring_grad(args)
        inlined = (trial.disables or trial.bypasses_all) and name in trial.layout.disabling.inlined_functions
        region = self._add_region("function", code, args, inlined, custom=cls)
        state = self.watcher.region(region, code, args, kwargs) if code is not None else None
        if inlined:
            return self._run_span(
                region,
                state,
                False,
                lambda: disabling.inline(cls, args, kwargs, trial.layout.disabling.ignore_inner_no_grad),
            )
        with self.watcher.stashes(region):
            result = self._run_span(region, state, False, lambda: delegate(apply, *args, **kwargs))
        for output in direct_tensors(result):
            if getattr(output.grad_fn, "_forward_cls", None) is cls:
                output.grad_fn._gradparity = region, state, self.recorder.step_number()
        return result

    def function_backward(self, backward: Any, ctx: Any, grads: Arguments) -> Any:
        region, state, step = getattr(ctx, "_gradparity", (-1, None, -1))
        if step != self.recorder.step_number():
            return delegate(backward, ctx, *grads)
        return self._run_span(region, state, True, lambda: delegate(backward, ctx, *grads))

    def backward(self, run: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        if self.recomputing and kwargs.get("accumulate_grad") and self.trial.has("no-recomputed-backward"):
            return ()
        chosen: Any = kwargs.get("inputs", args[4] if len(args) > 4 else ())
        # It raises if the subject's backward passes nest without end.
        delegate(self.recorder.begin_backward, frames.here() if len(chosen) else None)
        if self.full:
            self.recorder.op("backward", frames.here())
        # torch pops a TorchFunctionMode while it handles a call, and backward is such a call.
        lifted = self.mode is not None and self.mode not in _get_current_function_mode_stack()
        try:
            with self.mode if self.mode and lifted else contextlib.nullcontext():
                if self.backward_thread and threading.get_ident() == self.thread:
                    return self.backward_thread.run(lambda: delegate(run, *args, **kwargs))
                return delegate(run, *args, **kwargs)
        finally:
            self.recorder.end_backward()
