"""Runs the code of a remedy, and tells the engine what it needs to write remedies and scripts."""

import contextlib
import re
from pathlib import Path

from torch import nn

from gradparity._engine import Recorder, Trial
from gradparity.common import source
from gradparity.common.subject import Subject
from gradparity.modes import flags, switches

_RNG_NOT_PRESERVED = re.compile(rb"[^#]*preserve_rng_state['\"]?\s*[:=](?!\s*True)")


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
    )
    for file in subject.files():
        lines = Path(file).read_bytes().splitlines() if file.endswith(".py") and Path(file).exists() else []
        for number, line in enumerate(lines, 1):
            if _RNG_NOT_PRESERVED.match(line):
                recorder.feature("rng-not-preserved", (file, number))


def apply(subject: Subject, model: nn.Module, trial: Trial, undo: contextlib.ExitStack) -> None:
    """The code is the very text that the user is shown."""
    if trial.remedy_code:
        undo.enter_context(source.preserved(trial.remedy_globals))
        source.run(trial.remedy_code, model=model, enable_checkpointing=subject.enable)
