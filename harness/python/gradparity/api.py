"""Runs a check from Python. The executable does the work, as it does from a shell."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXECUTABLE = Path(__file__).parent / "bin" / "gradparity"


@dataclass(frozen=True)
class Result:
    status: int  # The exit status of `gradparity run`.
    summary: str  # What that prints.
    report: dict[str, Any]  # Its report.json.

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def cases(self) -> list[dict[str, Any]]:
        return [case for model in self.report["models"] for case in model["cases"]]

    def __bool__(self) -> bool:
        return self.passed


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={','.join(value) if isinstance(value, list | tuple) else value}")
    return flags


def _run(subject: str, options: dict[str, Any], descriptors: tuple[int, ...] = ()) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        out = options.get("out") or scratch
        flags = _flags({"python": sys.executable, **options, "out": out})
        # A test that runs in a Slurm array is no shard of a larger run.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SLURM_ARRAY_")}
        if descriptors:
            # Likewise, the check must not act as one rank of a torchrun that started the tests.
            environment.pop("TORCHELASTIC_RUN_ID", None)
        done = subprocess.run(
            [EXECUTABLE, "run", *flags, "--", subject],
            capture_output=True,
            text=True,
            pass_fds=descriptors,
            env=environment,
        )
        if done.returncode not in (0, 1, 3):
            raise ValueError(done.stderr.strip().rpartition("\n")[2].removeprefix("gradparity: "))
        summary = done.stdout.rpartition("Report: ")[0] if out == scratch else done.stdout
        return Result(done.returncode, summary, json.loads(Path(out, "report.json").read_bytes()))


def _run_live(name: str, build: Any, options: dict[str, Any]) -> Result:
    from gradparity import live

    ours, theirs = socket.socketpair()
    with (
        ours,
        theirs,
        live.warm_parent(build, options.get("device") or "cpu", theirs.fileno(), ours.fileno()),
    ):
        theirs.close()
        return _run(f"live:{name}", {**options, "host": ours.fileno()}, (ours.fileno(),))


def check(subject: Any, inputs: Any = None, **options: Any) -> Result:
    """Checks a live model with its inputs, a function that builds them, or a subject's name.

    `batches`, `loss` and `enable_checkpointing` are as a subject's function would return them. The
    other options are the flags of `gradparity run`, such as precision=["fp32", "bf16"]. Raises
    ValueError for bad usage.
    """
    if isinstance(subject, str | os.PathLike):
        return _run(os.fspath(subject), options)
    import torch

    if isinstance(subject, torch.nn.Module):
        if isinstance(subject, torch.nn.parallel.DistributedDataParallel):
            raise ValueError("pass the module inside DistributedDataParallel; parallel='ddp' wraps it again")
        parts: dict[str, Any] = {
            key: options.pop(key) for key in ("batches", "loss", "enable_checkpointing") if key in options
        }
        if isinstance(parts.get("batches"), int):  # An integer means the flag --batches N.
            options["batches"] = parts.pop("batches")
        parts |= {"model": subject} if inputs is None else {"model": subject, "inputs": inputs}
        if any(parameter.is_cuda for parameter in subject.parameters()):
            options.setdefault("device", "cuda")
        return _run_live(type(subject).__name__, lambda: parts, options)
    top_level = inspect.isfunction(subject) and subject.__globals__.get(subject.__name__) is subject
    if top_level and "python" in options:
        return _run(f"{inspect.getfile(subject)}:{subject.__name__}", options)
    return _run_live(getattr(subject, "__name__", type(subject).__name__), subject, options)


def assert_parity(subject: Any, inputs: Any = None, **options: Any) -> Result:
    """`check` for a test: raises AssertionError with the findings unless every judged case passed."""
    __tracebackhide__ = True
    result = check(subject, inputs, **options)
    if not result.passed:
        raise AssertionError(f"gradient checkpointing did not pass\n\n{result.summary}")
    return result
