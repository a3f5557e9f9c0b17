"""Runs each pass as one XLA program, and hands the engine its HLO."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from gradparity.common.libraries import need
from gradparity.modes.wrapper import Setting, Wrapper

torch_xla = need("torch_xla")


def _dumps() -> Path:
    return Path(tempfile.gettempdir(), f"gradparity-hlo-{os.getpid()}")


def start(setting: Setting) -> torch.device:
    """The runtime reads its flags once, so each trial has a process of its own."""
    flags = [os.environ.get("XLA_FLAGS", ""), f"--xla_dump_to={_dumps()}", "--xla_dump_hlo_as_text"]
    if torch_xla.runtime.device_type() == "CPU":
        flags.append("--xla_disable_hlo_passes=cse_barrier_expander")
        setting.recorder.note("XLA's CPU compiler drops barriers early, so its cse_barrier_expander is off")
    os.environ["XLA_FLAGS"] = " ".join(flags)
    return torch_xla.device()


class Xla(Wrapper):
    def __init__(self, objective: nn.Module, setting: Setting) -> None:
        super().__init__(objective, setting)
        self.recorder = setting.recorder
        with self._dumping():
            torch_xla.sync(wait=True)
        torch_xla.manual_seed(setting.options.seed + 1)

    @contextlib.contextmanager
    def _dumping(self) -> Iterator[None]:
        try:
            yield
        finally:
            shutil.rmtree(_dumps(), ignore_errors=True)

    @contextlib.contextmanager
    def syncing(self, last: bool) -> Iterator[None]:
        # Reading a value in the middle of the pass compiles a program too.
        with self._dumping():
            yield
        with self._dumping():
            torch_xla.sync(wait=True)
            traced, optimised = (
                "".join(file.read_text() for file in _dumps().glob(f"*{stage}_optimizations.txt"))
                for stage in ("before", "after")
            )
            self.recorder.compiled(traced, optimised)

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        return None if parameter.grad is None else parameter.grad.cpu()

    def close(self) -> None:
        shutil.rmtree(_dumps(), ignore_errors=True)
