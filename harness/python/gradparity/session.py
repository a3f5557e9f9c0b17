"""One trial on one rank: applies the mode to a model, runs its passes and hands over the results."""

import contextlib
import functools
import gc
import random
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradparity._engine import Options, Rank, Recorder, Trial
from gradparity.common import notes
from gradparity.common.errors import delegate
from gradparity.common.subject import Subject, Unsupported
from gradparity.common.tensors import fingerprint, storage_address, tensors_in, view
from gradparity.modes import (
    compiler,
    disabling,
    flags,
    flavours,
    own_ranks,
    parallel,
    remedy,
    switches,
    tuning,
)
from gradparity.modes.backward_thread import BackwardThread, is_multithreading_enabled
from gradparity.modes.float64 import widen
from gradparity.modes.wrapper import Setting
from gradparity.probes import interpose
from gradparity.probes.outline import config_text, describe
from gradparity.probes.probe import Probe
from gradparity.probes.state import resetter
from gradparity.probes.training_state import TrainingState
from gradparity.subjects import batches
from gradparity.subjects.objective import Objective

# The values of each axis that this host has code for. The engine itself applies `step`.
_APPLIED: dict[str, Collection[str] | None] = {
    "checkpoint": flavours.FUNCTIONS,
    "precision": ["fp32", "bf16", "fp16", "bf16-true"],
    "backward": ["outside", "inside", "other-thread"],
    "tuning": tuning.TUNERS,
    "parallel": parallel.WRAPPERS,
    "step": None,
    "compile": compiler.VALUES,
}


def refuse_unknown_values(mode: dict[str, str]) -> None:
    """An axis or a value that the host ignored would run as another, and could pass."""
    for axis, value in mode.items():
        applied = _APPLIED.get(axis, [])
        if applied is not None and value not in applied:
            raise NotImplementedError(f"the Python host does not apply --{axis} {value}")


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # torch.manual_seed formats a stack trace for each device that has not started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


class Session:
    def __init__(
        self,
        subject: Subject,
        model: nn.Module,
        trial: Trial,
        rank: Rank,
        options: Options,
        recorder: Recorder,
    ) -> None:
        self.subject, self.model, self.trial, self.recorder = subject, model, trial, recorder
        setting = Setting(trial, options, recorder)
        self.device = parallel.start(rank, setting)
        self.half = setting.weights_dtype
        self.patches = contextlib.ExitStack()
        if trial.float64 and rank.builds_subject:
            raise Unsupported("a model that has sharded itself cannot be widened to float64")
        if trial.describes:
            remedy.describe(subject, model, trial, recorder)
        self._prepare_model()
        self.modules = [(f"{path}." if path else "", module) for path, module in model.named_modules()]
        describe(model, recorder)
        if trial.survey or trial.describes:
            self._record_facts(rank)
        self.probe = Probe(trial, recorder, model)
        self.patches.callback(torch.autograd.set_multithreading_enabled, is_multithreading_enabled())
        if trial.backward_pass.other_thread and self.device.type == "cpu":
            self.probe.backward_thread = self.patches.enter_context(contextlib.closing(BackwardThread()))
        flavours.prepare(setting)
        with self.probe.watcher.enabling():
            self._switch_on()
        remedy.apply(subject, model, trial, self.patches)
        self.wrapper = parallel.wrap(Objective(model, subject.loss), setting, rank)
        compiler.apply(model, setting, self.patches)
        self.trained: list[Tensor] = [
            parameter for parameter in self._parameters() if parameter.requires_grad
        ]
        self._watch_parameters()
        self.inputs: list[tuple[str, Tensor]] = []
        self.forwards = 0
        seed_all(options.seed + 1 + (0 if trial.shares_batches else rank.index))
        self.state = TrainingState(subject, self.modules, self._parameters, self.wrapper.owns_attribute)
        if trial.float64:
            for leaf in self.state.leaves.values():
                leaf.data = widen(leaf.data)
        self.reset_state = resetter(model, trial.reset_between_steps, subject.loss)
        interpose.active, notes.recorder = self.probe, recorder

    def _prepare_model(self) -> None:
        model, trial = self.model, self.trial
        if self.subject.from_user:
            model.zero_grad(set_to_none=True)
        if self.device.type != "cpu":
            delegate(model.to, self.device)
        if trial.float64:
            model._apply(widen)
            torch.set_default_dtype(torch.float64)
        if trial.weight_jitter:
            tuning.jitter_weights(model, trial.weight_jitter, trial.weight_jitter_seed)
        if self.half and trial.parallel not in parallel.CASTING:
            delegate(model.to, self.half)
        if trial.disables:
            if trial.layout.disabling.switch_off:
                switches.switch_off(model)
            flags.clear(self.subject, model, trial.layout.disabling.cleared_flags)
        if trial.layout.disabling.saved_tensor_hooks_off and trial.bypasses_all:
            self.patches.enter_context(disabling.saved_tensor_hooks_off())
        torch.set_autocast_cache_enabled(not trial.has("cast-cache-off"))
        if trial.has("kv-cache-off"):
            disabling.turn_kv_cache_off(model)

    def _record_facts(self, rank: Rank) -> None:
        subject, model = self.subject, self.model
        has_switch = bool(subject.enable) or next(switches.owners(model), None) is not None
        self.recorder.facts(
            has_switch=has_switch,
            switch_is_on=switches.is_on(model) if has_switch else flags.has_enabled_flag(model),
            switch_is_wanted=bool(subject.enable) or not subject.from_user,
            has_peft=any("peft_config" in vars(module) for _, module in self.modules),
            has_frozen_parameters=not all(parameter.requires_grad for parameter in model.parameters()),
            flags=flags.find(subject, model),
            batches=len(subject.batches) if subject.from_user else 0,
            more_batches=subject.more_batches,
            finds_unused=any(
                vars(module).get("find_unused_parameters") is True for _, module in self.modules
            ),
            config=config_text(model),
            makes_process_group=rank.builds_subject,
            ranks_share_batches=rank.builds_subject and not own_ranks.splits_data_only(model),
        )

    def _switch_on(self) -> None:
        model, trial = self.model, self.trial
        if not trial.checkpointing or trial.checkpoint == "bmtrain":
            return
        if trial.has("wrap-blocks"):
            switches.wrap(model, trial.layout.blocks, trial.variant.reentrant)
        elif not trial.enables:
            self.recorder.fix_flavour()
        elif self.subject.enable or next(switches.owners(model), None) is not None:
            if not switches.switch_on(self.subject, model, trial.variant.reentrant):
                self.recorder.fix_flavour()
        else:
            switches.wrap(model, trial.layout.wrapped, trial.variant.reentrant)
            shown = ", ".join(path or "the whole model" for path in trial.layout.wrapped[:4])
            more = f" and {len(trial.layout.wrapped) - 4} more" if len(trial.layout.wrapped) > 4 else ""
            self.recorder.note(
                f"the model has no method that enables checkpointing, so these were wrapped: {shown}{more}"
            )

    def _parameters(self) -> dict[nn.Parameter, str]:
        """Read afresh each time, since a wrapper or a forward may replace them."""
        names: dict[nn.Parameter, str] = {}
        for prefix, module in self.modules:
            for key, parameter in module._parameters.items():
                if parameter is not None and not nn.parameter.is_lazy(parameter):
                    names.setdefault(parameter, prefix + key)
        return names

    def _remember_weights(self) -> None:
        if self.wrapper.whole:
            for parameter, name in self._parameters().items():
                self.recorder.initial_weight(name, fingerprint(parameter))

    def _watch_parameters(self) -> None:
        self._remember_weights()
        for parameter, name in self._parameters().items():
            if self.wrapper.whole and parameter.requires_grad:
                parameter.register_hook(functools.partial(self.recorder.accumulated, name))

    def _batch(self, index: int) -> Any:
        def place(tensor: Tensor) -> Tensor:
            if self.half and tensor.is_floating_point():
                tensor = tensor.to(self.half)
            return (widen(tensor) if self.trial.float64 else tensor).to(self.device)

        batch = batches.batch(self.subject, index, place)
        if self.trial.has("kv-cache-off") and isinstance(batch, dict) and "use_cache" in batch:
            batch["use_cache"] = False
        if self.probe.full:
            for _, tensor in tensors_in(batch):
                self.recorder.batch_storage(storage_address(tensor))
        return batch

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        if not self.trial.number_format.autocast_bits or self.half:
            return contextlib.nullcontext()
        autocast = delegate(torch.autocast, self.device.type, getattr(torch, self.trial.number_format.dtype))
        if not autocast._enabled:
            raise Unsupported(f"this torch has no {self.trial.precision} autocast on {self.device.type}")
        return autocast

    def _forward(self, batch: Any) -> Tensor:
        self.forwards += 1
        suffix = f" of forward {self.forwards}" if self.forwards > 1 else ""
        self.inputs += [
            (f"input {path}{suffix}", tensor)
            for path, tensor in tensors_in(batch)
            if tensor.requires_grad and not isinstance(tensor, nn.Parameter)
        ]

        def hand_batch() -> Any:
            self.recorder.in_wrapper(inside=False)
            return batch

        self.recorder.in_wrapper(inside=True)
        loss = delegate(self.wrapper.module, hand_batch)
        with torch._C.DisableTorchFunction():
            self.recorder.tensor("loss", f"loss{suffix}", view(loss))
        return loss

    def train(self, indices: list[int], scale: float, last: bool) -> None:
        given = [self._batch(index) for index in indices]
        self.probe.regions = 0
        with contextlib.ExitStack() as whole, contextlib.ExitStack() as forward:
            whole.enter_context(self.wrapper.syncing(last))
            whole.enter_context(self.probe.watching())
            forward.enter_context(self._autocast())
            loss = functools.reduce(Tensor.add, map(self._forward, given))
            if not self.trial.backward_pass.inside_autocast:
                forward.close()
            gc.collect(0)
            self.recorder.end_forward(self.device.type)
            with torch._C.DisableTorchFunction():
                loss = loss * scale
            if loss.requires_grad or self.inputs or any(p.requires_grad for p in self.model.parameters()):
                self.wrapper.backward(loss)
        # Free the graph and garbage first, since the engine now counts the memory that is left.
        del loss, given
        gc.collect(1)

    def collect(self, divisor: float) -> None:
        def record_gradient(name: str, gradient: Tensor | None, is_new: bool = False) -> None:
            if gradient is not None and divisor != 1:
                gradient = gradient / divisor
            self.recorder.tensor("gradient", name, None if gradient is None else view(gradient), is_new)

        with self.wrapper.gathered():
            for parameter, name in self._parameters().items():
                # A step may freeze a parameter once it has its gradient.
                if parameter.requires_grad or parameter.grad is not None:
                    record_gradient(name, self.wrapper.gradient(parameter))
                if self.wrapper.whole and self.recorder.weight_changed(name, fingerprint(parameter)):
                    self.recorder.tensor("weight", name, view(parameter))
        for name, tensor in self.inputs:
            record_gradient(name, tensor.grad)
        self.state.record(self.recorder, record_gradient)
        self.wrapper.clear()
        self.inputs, self.forwards = [], 0

    def update(self, seed: int | None) -> None:
        self.reset_state()
        if not self.state.is_as_at_first(self.trial.reset_between_steps):
            raise Unsupported("its state cannot be put back")
        self.wrapper.update(self.trained, seed)
        if seed is not None:
            leaves = [leaf for name, leaf in self.state.leaves.items() if name in self.trial.layout.leaves]
            tuning.move_weights(leaves, seed + len(self.trained))
        self._remember_weights()

    def close(self) -> None:
        interpose.active = notes.recorder = None
        self.patches.close()
        self.wrapper.close()
        if self.trial.float64:
            torch.set_default_dtype(torch.float32)
