"""Runs a check from Python. The executable does the work, as it does from a shell."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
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


def _run(words: list[str], options: dict[str, Any], descriptors: tuple[int, ...] = ()) -> Result:
    """`words` are the command, any flags of its own, and last the subject."""
    with tempfile.TemporaryDirectory() as scratch:
        out = options.get("out") or scratch
        flags = _flags({"python": sys.executable, **options, "out": out})
        # A test that runs in a Slurm array is no shard of a larger run.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SLURM_ARRAY_")}
        if descriptors:
            # Likewise, the check must not act as one rank of a torchrun that started the tests.
            environment.pop("TORCHELASTIC_RUN_ID", None)
        done = subprocess.run(
            [EXECUTABLE, *words[:-1], *flags, "--", words[-1]],
            capture_output=True,
            text=True,
            pass_fds=descriptors,
            env=environment,
        )
        if done.returncode not in (0, 1, 3):
            lines = done.stderr.strip().splitlines() or [""]
            errors = [line for line in lines if line.startswith("gradparity: ")] or lines[-1:]
            raise ValueError("\n".join(line.removeprefix("gradparity: ") for line in errors))
        summary = done.stdout.rpartition("Report: ")[0] if out == scratch else done.stdout
        return Result(done.returncode, summary, json.loads(Path(out, "report.json").read_bytes()))


def _run_live(words: list[str], functions: dict[str, Any], options: dict[str, Any]) -> Result:
    if not functions:
        return _run(words, options)
    from gradparity import live

    ours, theirs = socket.socketpair()
    device = options.get("device") or "cpu"
    with ours, theirs, live.warm_parent(functions, device, theirs.fileno(), ours.fileno()):
        theirs.close()
        return _run(words, {**options, "host": ours.fileno()}, (ours.fileno(),))


def _name_of(value: Any, functions: dict[str, Any], options: dict[str, Any], label: str = "") -> str:
    """What the executable is to call a name or a function. A live function is added to `functions`."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    top_level = inspect.isfunction(value) and value.__globals__.get(value.__name__) is value
    if top_level and "python" in options:
        return f"{inspect.getfile(value)}:{value.__name__}"
    name = f"live:{label or getattr(value, '__name__', type(value).__name__)}"
    name += "'" * sum(other.rstrip("'") == name for other in functions)
    functions[name] = value
    return name


def _is_model(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def check(subject: Any, inputs: Any = None, **options: Any) -> Result:
    """Checks a live model with its inputs, a function that builds them, or a subject's name.

    `batches`, `loss` and `enable_checkpointing` are as a subject's function would return them. The
    other options are the flags of `gradparity run`, such as precision=["fp32", "bf16"]. Raises
    ValueError for bad usage.
    """
    functions: dict[str, Any] = {}
    if not _is_model(subject):
        return _run_live(["run", _name_of(subject, functions, options)], functions, options)
    if isinstance(subject, sys.modules["torch"].nn.parallel.DistributedDataParallel):
        raise ValueError("pass the module inside DistributedDataParallel; parallel='ddp' wraps it again")
    parts: dict[str, Any] = {
        key: options.pop(key) for key in ("batches", "loss", "enable_checkpointing") if key in options
    }
    if isinstance(parts.get("batches"), int):  # An integer means the flag --batches N.
        options["batches"] = parts.pop("batches")
    parts |= {"model": subject} if inputs is None else {"model": subject, "inputs": inputs}
    if any(parameter.is_cuda for parameter in subject.parameters()):
        options.setdefault("device", "cuda")
    name = _name_of(lambda: parts, functions, options, type(subject).__name__)
    return _run_live(["run", name], functions, options)


def assert_parity(subject: Any, inputs: Any = None, **options: Any) -> Result:
    """`check` for a test: raises AssertionError with the findings unless every judged case passed."""
    __tracebackhide__ = True
    result = check(subject, inputs, **options)
    if not result.passed:
        raise AssertionError(f"gradient checkpointing did not pass\n\n{result.summary}")
    return result


def check_port(
    port: Any,
    reference: Any,
    inputs: Any = None,
    *,
    convert: Any = None,
    rename: str | Iterable[str] = (),
    **options: Any,
) -> Result:
    """Compares a port with its reference, as `gradparity port --no-matrix` does.

    Each is a subject's name, a function that builds one, a pair `(model, inputs)`, or a model that
    takes `inputs`. `convert` is a function from the reference's state dict to the port's, or its name.
    """
    functions: dict[str, Any] = {}

    def name_of(side: Any) -> str:
        if _is_model(side) and inputs is None:
            raise ValueError(f"{type(side).__name__} needs a batch: pass inputs=, or (model, inputs)")
        pair = (side, inputs) if _is_model(side) else side
        if not isinstance(pair, tuple):
            return _name_of(side, functions, options)
        return _name_of(lambda: pair, functions, options, type(pair[0]).__name__)

    own, flags = name_of(port), [f"--against={name_of(reference)}"]
    flags += [f"--rename={rule}" for rule in ([rename] if isinstance(rename, str) else rename)]
    if convert is not None:
        flags.append(f"--convert={_name_of(convert, functions, options)}")
    return _run_live(["port", *flags, own], functions, {"no_matrix": True, **options})


def assert_port(port: Any, reference: Any, inputs: Any = None, **options: Any) -> Result:
    """`check_port` for a test: raises AssertionError with the findings unless it passed."""
    __tracebackhide__ = True
    result = check_port(port, reference, inputs, **options)
    if not result.passed:
        raise AssertionError(f"the port did not pass\n\n{result.summary}")
    return result
