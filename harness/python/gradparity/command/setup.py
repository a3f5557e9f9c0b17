"""Applies a trial to the models of a training script, and tells the engine what they are."""

import contextlib
import ctypes
import os
import re
import sys
import traceback
from types import FrameType
from typing import Any

import torch
from torch import nn

from gradparity._engine import Recorder, Trial
from gradparity.common import frames, gpu
from gradparity.common.subject import Subject
from gradparity.modes import compiler, disabling, flags, remedy, switches
from gradparity.modes.float64 import widen
from gradparity.modes.tuning import jitter_weights
from gradparity.probes.outline import describe

# A script's arguments also use the word for saved models, and each flag that is tried costs a run.
_ABOUT_SAVED_MODELS = re.compile(
    r"dir|path|file|name|resume|save(?!_mem)|load|steps|interval|freq|keep|limit", re.I
)

_never_closed = contextlib.ExitStack()


class _Locals(dict[str, Any]):
    """The variables of a running function of the script, such as the arguments of its `train`."""

    def __init__(self, frame: FrameType) -> None:
        super().__init__(frame.f_locals)
        self.frame = frame

    def __setitem__(self, name: str, value: Any) -> None:
        self.frame.f_locals[name] = value
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.frame), 0)


def _as_subject(model: nn.Module) -> Subject:
    """Flags are sought in a subject's batches, so the script's variables take their place."""
    running = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    return Subject(model, [_Locals(frame) for frame in running if frames.is_own(frame.f_code.co_filename)])


def describe_script(
    model: nn.Module, modules: list[nn.Module], ranks: int, trial: Trial, recorder: Recorder
) -> None:
    describe(model, recorder)
    has_switch = next(switches.owners(model), None) is not None
    found = flags.find(_as_subject(model), model, of_script=True)
    recorder.facts(
        has_switch=has_switch,
        switch_is_on=switches.is_on(model),
        switch_is_wanted=False,
        has_peft=False,
        has_frozen_parameters=False,
        flags=[flag for flag in found if not _ABOUT_SAVED_MODELS.search(flag.partition("=")[0])],
        batches=0,
        more_batches=False,
        is_pipeline_stage=ranks > 1 and "torch.distributed.pipelining" in sys.modules,
        finds_unused=any(vars(module).get("find_unused_parameters") is True for module in modules),
    )
    remedy.describe(Subject(model, []), model, trial, recorder)
    recorder.program(os.path.basename(sys.argv[0]))
    recorder.fix_flavour()


def apply_trial(model: nn.Module, trial: Trial) -> None:
    if torch.cuda.is_initialized():
        gpu.make_deterministic(trial.warn_only)
    if trial.float64:
        model._apply(widen)
    if trial.weight_jitter:
        jitter_weights(model, trial.weight_jitter, trial.weight_jitter_seed)
    if trial.disables:
        flags.clear(_as_subject(model), model, trial.layout.disabling.cleared_flags, of_script=True)
    if trial.layout.disabling.saved_tensor_hooks_off and trial.bypasses_all:
        _never_closed.enter_context(disabling.saved_tensor_hooks_off())
    if trial.has("cast-cache-off"):
        set_cache = torch.set_autocast_cache_enabled
        set_cache(False)
        torch.set_autocast_cache_enabled = lambda enabled: set_cache(False)
    if trial.has("kv-cache-off"):
        disabling.turn_kv_cache_off(model)
    compiler.choose_random_numbers(trial, _never_closed)
    if trial.has("wrap-blocks"):
        paths = {path for path, _ in model.named_modules()}
        switches.wrap(model, [path for path in trial.layout.blocks if path in paths], trial.variant.reentrant)
    remedy.apply(Subject(model, []), model, trial, _never_closed)
