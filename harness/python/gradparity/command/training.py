"""One trial in one process of a training script, which itself decides when passes and steps happen.

A pass is the forwards up to a backward, with that backward. A step ends at the first forward by which
every model that ran in it has had its optimizer called.
"""

import contextlib
import gc
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradparity._engine import STEPS_FOR_EVERY_OPTIMIZER
from gradparity.command import models, setup
from gradparity.command.gradients import Gradients
from gradparity.command.offload import SavedTensorOffload
from gradparity.command.ranks import Connection
from gradparity.command.state import ScriptState
from gradparity.common import frames
from gradparity.common.errors import delegate
from gradparity.common.patching import uncompiled
from gradparity.common.tensors import storage_address, view
from gradparity.modes import switches
from gradparity.probes import interpose
from gradparity.probes.outline import SIGNIFICANDS
from gradparity.probes.probe import Probe
from gradparity.probes.state import resetter

_MOST_BACKWARDS_IN_A_STEP = 1024


class Training:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.trial, self.recorder = connection, connection.trial, connection.link.recorder
        modules = models.living_modules()
        self.model = models.whole_model(modules)
        # When garbage goes must not depend on chance, since memory is counted.
        gc.disable()
        with torch.no_grad():
            setup.describe_script(self.model, modules, connection.ranks, self.trial, self.recorder)
            setup.apply_trial(self.model, self.trial)
        interpose.report_progress = connection.link.report_progress
        self.owners = {id(owner) for owner in switches.owners(self.model)}
        self.is_on_gpu = any(parameter.is_cuda for parameter in self.model.parameters())
        self.probe = Probe(self.trial, self.recorder, self.model)
        self.gradients = Gradients(self.model, self.recorder)
        self.state = ScriptState(self.model)
        self.reset_state = resetter(self.model, self.trial.reset_between_steps, None)
        offloads = self.trial.layout.disabling.offload_saved_tensors and self.trial.bypasses_all
        self.offload = SavedTensorOffload() if offloads else None

        self.error: BaseException | None = None  # The last exception that left a model or a backward.
        self.output_bits = 64
        self.module_depth = 0
        self.in_step = self.in_forward = self.in_backward = False
        self.backwards = self.optimizer_calls = 0  # In the current step.
        self.most_optimizer_calls = 0  # In any earlier one.
        self.steps_in_eval_mode: set[int] = set()
        self._begin_watching()

    def _begin_watching(self) -> None:
        """These last until the process is ended."""
        self.probe.paused = True
        self.watchers = contextlib.ExitStack()
        self.watchers.enter_context(self.probe.watching())
        # A trace function reaches only new frames, and the script's loop is already running.
        frame: Any = frames.subject_frame(sys._getframe())
        while frame is not None and self.trial.watched:
            frame.f_trace, frame = sys.gettrace(), frames.subject_frame(frame.f_back)

    def _set_recording(self, recording: bool) -> None:
        interpose.active, self.probe.paused = self.probe if recording else None, not recording
        if self.trial.float64:
            torch.set_default_dtype(torch.float64 if recording else torch.float32)

    @uncompiled
    def begin_forward(self) -> None:
        if self.in_forward or self.in_backward or not torch.is_grad_enabled():
            return
        with torch._C.DisableTorchFunction():
            if self._is_step_over():
                self._end_step()
            if not self.in_step:
                self.recorder.begin_step()
                self.gradients.begin_step()
        self.in_step = self.in_forward = True
        self.probe.regions = 0
        gc.collect(1)
        self.recorder.begin_pass()
        if self.probe.full:
            for buffer in self.model.buffers():
                if not nn.parameter.is_lazy(buffer):
                    self.recorder.buffer_storage(storage_address(buffer))
        self.connection.link.report_progress()
        self._set_recording(True)

    def call_module(self, plain: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        if id(module) not in self.probe.modules:
            return plain(module, *args, **kwargs)
        outermost = self.module_depth == 0 and not self.in_backward
        # A trainer may turn checkpointing on again at any time.
        if (
            (outermost or id(module) in self.owners)
            and self.trial.disables
            and self.trial.layout.disabling.switch_off
        ):
            uncompiled(switches.switch_off)(self.model)
        if kwargs.get("use_cache") and self.trial.has("kv-cache-off"):
            kwargs["use_cache"] = False
        self.begin_forward()
        if outermost and self.in_forward:
            self.gradients.called[id(module)] = module
        self.module_depth += 1
        try:
            with self.offload if outermost and self.offload else contextlib.nullcontext():
                result = plain(module, *args, **kwargs)
        except Exception as error:
            self.error = error if outermost else self.error
            raise
        finally:
            self.module_depth -= 1
        if isinstance(result, Tensor) and (bits := SIGNIFICANDS.get(result.dtype, 64)) < self.output_bits:
            self.output_bits = bits
            self.recorder.output_bits(bits)
        return result

    def _end_forward(self) -> None:
        gc.collect(0)
        self.recorder.end_forward("cuda" if self.is_on_gpu else "cpu")
        if self.offload:
            self.recorder.offloaded(self.offload.take_freed_bytes())
        self.in_forward = False

    def _end_pass(self) -> None:
        self._set_recording(False)
        gc.collect(1)
        self.recorder.end_pass()

    @uncompiled
    def backward(self, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        roots, create_graph = args[0], args[3]
        if self.in_backward:
            return run(*args, **kwargs)
        if create_graph and not kwargs.get("accumulate_grad", True):
            # A gradient that is itself part of the loss, as in a gradient penalty, belongs to the forward.
            with self._in_backward():
                return run(*args, **kwargs)
        if not self.in_step or (self.optimizer_calls and not self.in_forward):
            with torch.enable_grad():
                self.begin_forward()
        self.backwards += 1
        if self.backwards > _MOST_BACKWARDS_IN_A_STEP:
            self.connection.give_up(
                f"the command ran {_MOST_BACKWARDS_IN_A_STEP} backward passes and no optimizer step"
            )
        if self.in_forward:
            self._end_forward()
        self.connection.link.report_progress()
        with torch._C.DisableTorchFunction():
            losses = [root for root in roots if isinstance(root, Tensor) and root.numel() == 1]
            # autograd.grad may run on made-up data, as when a pipeline finds the shapes of its gradients.
            for number, loss in enumerate(losses if kwargs.get("accumulate_grad", True) else []):
                name = (
                    "loss"
                    if self.backwards == 1 and number == 0
                    else f"loss {number + 1} of backward {self.backwards}"
                )
                self.recorder.tensor("loss", name, view(loss))
            if (scale := self._loss_scale()) != 1:
                args = (
                    roots,
                    tuple(start if start is None else start * scale for start in args[1]),
                    *args[2:],
                )
        with self._watching_state():
            self._set_recording(True)
            with self._in_backward():
                result = run(*args, **kwargs)
            self._end_pass()
        return result

    @contextlib.contextmanager
    def _in_backward(self) -> Iterator[None]:
        self.in_backward = True
        try:
            yield
        except Exception as error:
            self.error = error
            raise
        finally:
            self.in_backward = False

    def _watching_state(self) -> contextlib.AbstractContextManager[Any]:
        return self.state.watching_backward() if self.backwards == 1 else contextlib.nullcontext()

    def _loss_scale(self) -> float:
        """A scaled loss changes the roundings of the backward. The script may clip its gradients, and
        then scaling them back is wrong, so the factor is within two roundoffs of 1."""
        if self.trial.jitter_factor == 1:
            return 1
        offset = 4 * self.trial.jitter_factor - 3  # Between -1 and 1.
        return 1 + math.copysign(1 + abs(offset), offset) * 2.0 ** -min(self.output_bits, 23)

    def step(self, optimizer: Optimizer, closure: Callable[[], Any] | None) -> Any:
        with torch.enable_grad():
            result = delegate(closure) if closure else None
        # GradScaler leaves it to a fused optimizer to skip a step that has overflowed.
        if not self.in_step or bool(getattr(optimizer, "found_inf", None) or False):
            return result
        if self.in_forward and not self.in_backward:
            self.in_forward = False
            self._set_recording(False)
        with torch._C.DisableTorchFunction():
            self.gradients.apply(optimizer, self._loss_scale(), self.trial.move_weights)
            self.optimizer_calls += 1
            called = self.gradients.called.values()
            if called and not any(inner.training for module in called for inner in module.modules()):
                self.steps_in_eval_mode.add(self.recorder.step_number())
            self.error = None
            # The last step need not wait for the next forward, before which the script might save.
            is_last_call = self.optimizer_calls == self.most_optimizer_calls and not self.in_backward
            if is_last_call and self._is_step_over() and self._is_last_step():
                self._end_step()
        return result

    def _is_step_over(self) -> bool:
        """A GAN's generator runs before its critic's optimizer steps, and has its backward after that."""
        return self.optimizer_calls > 0 and not self.gradients.awaits_an_optimizer()

    def _is_last_step(self) -> bool:
        """An optimizer may take its turn only now and then, as a GAN's generator does. Steps in eval
        mode, as in a search for the batch size, hide the faults of dropout and batch norm."""
        steps = self.recorder.step_number()
        if steps >= max(self.trial.steps, STEPS_FOR_EVERY_OPTIMIZER):
            return True
        return steps - len(self.steps_in_eval_mode) >= self.trial.steps and not self.gradients.not_applied(2)

    def _end_step(self) -> None:
        self.gradients.end_step()
        self.state.record(self.recorder)
        self.recorder.end_step()
        self.recorder.never_stepped(self.gradients.not_applied(1))
        if self._is_last_step():
            self.connection.finish()
        self.reset_state()
        self.most_optimizer_calls = max(self.most_optimizer_calls, self.optimizer_calls)
        self.in_step, self.backwards, self.optimizer_calls = False, 0, 0

    def end_early(self) -> NoReturn:
        """The script exits before it has taken all the steps."""
        if self.error is not None:
            self.connection.finish(self.error)
        if self.optimizer_calls:
            with torch._C.DisableTorchFunction():
                self._end_step()
        steps = self.recorder.step_number() - self.in_step
        if steps == 0:
            self.connection.give_up("the command makes an optimizer, and ends without a step of it")
        if steps < self.trial.steps:
            self.recorder.note(f"the command ended by itself after {steps} of the {self.trial.steps} steps")
        self.connection.finish()
