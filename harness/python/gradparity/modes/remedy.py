"""Runs the code of a remedy, and tells the engine what it needs to write remedies and scripts."""

import contextlib
import re
from pathlib import Path

from torch import nn

from gradparity._engine import Recorder, Trial
from gradparity.common import source
from gradparity.common.subject import Subject
from gradparity.modes import flags, switches, tensor_parallel

# Options that a library gets while the subject is built, so that no trace shows their line.
_OPTIONS = {
    "rng-not-preserved": re.compile(rb"[^#]*preserve_rng_state['\"]?\s*[:=](?!\s*True)"),
    "memory-budget": re.compile(rb"[^#]*activation_memory_budget['\"]?\s*[:=(]"),
}


def describe(subject: Subject, model: nn.Module, trial: Trial, recorder: Recorder) -> None:
    """Call it before checkpointing is turned on or off."""
    disabling = trial.layout.disabling
    disable = [switches.disable_code(model)] if disabling.switch_off else []
    disable += flags.clearing_code(subject, model, disabling.cleared_flags)
    recorder.subject_code(
        build=subject.build_code(),
        enable_reentrant=switches.enable_code(subject, model, True)[0],
        enable_non_reentrant=switches.enable_code(subject, model, False)[0],
        disable="\n".join(filter(None, disable)),
        tensor_parallel=tensor_parallel.code(model, trial.layout.blocks),
    )
    for file in subject.files():
        lines = Path(file).read_bytes().splitlines() if file.endswith(".py") and Path(file).exists() else []
        for number, line in enumerate(lines, 1):
            for feature, pattern in _OPTIONS.items():
                if pattern.match(line):
                    recorder.feature(feature, (file, number))


def apply(subject: Subject, model: nn.Module, trial: Trial, undo: contextlib.ExitStack) -> None:
    """The code is the very text that the user is shown."""
    if trial.remedy_code:
        undo.enter_context(source.preserved(trial.remedy_globals))
        source.run(trial.remedy_code, model=model, enable_checkpointing=subject.enable)
