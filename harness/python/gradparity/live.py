"""Makes a warm parent for a model that lives in the process of a caller of the API."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from gradparity import _engine
from gradparity.host import Host

# By the names that the executable knows them by, which begin with "live:".
Functions = dict[str, Callable[..., Any]]

# Objects that must outlive this process: their destructors would wait for threads that it lacks.
_never_freed: list[Any] = []


def _forget_process_groups() -> None:
    """A fork has the caller's groups without their threads, so a collective on one would hang."""
    if dist.is_available() and dist.is_initialized():
        _never_freed.append(dict(dist.distributed_c10d._world.pg_map))
        dist.destroy_process_group()


def _leave_callers_modes() -> None:
    _never_freed.append(torch.inference_mode(False))
    _never_freed[-1].__enter__()
    torch.set_grad_enabled(True)


def _serve(function_of: Callable[[str], Any], socket: int) -> None:
    # A test runner may have taken over the streams and the signals.
    sys.stdout, sys.stderr = (os.fdopen(fd, "w", buffering=1, closefd=False) for fd in (1, 2))
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.environ.pop("TORCHELASTIC_RUN_ID", None)
    _forget_process_groups()
    _leave_callers_modes()
    _engine.serve(Host(function_of), socket)


def _fork(work: Callable[[], Any]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            work()
        finally:
            os._exit(0)
    return pid


def _forks_can_run_backward() -> bool:
    """False once autograd has started threads, as it does on a GPU and for deeply nested passes."""
    reader, writer = os.pipe()

    def try_backward() -> None:
        os.environ.update(_engine.host_environment("cpu"))
        _leave_callers_modes()
        torch.ones((), requires_grad=True, device="cpu").backward()
        os.write(writer, b"yes")

    pid = _fork(try_backward)
    os.close(writer)
    with os.fdopen(reader, "rb") as answers, contextlib.suppress(ChildProcessError):
        answer = answers.read(3)
        os.waitpid(pid, 0)
    return answer == b"yes"


@contextlib.contextmanager
def _fresh_interpreter(functions: Functions, device: str, socket: int) -> Iterator[None]:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            hooks = ("_backward_hooks", "_post_accumulate_grad_hooks")
            if issubclass(type(value), torch.Tensor) and any(getattr(value, name, None) for name in hooks):
                raise TypeError("a tensor has hooks, which a pickle would lose")
            return super().reducer_override(value)

    with tempfile.TemporaryFile() as file:
        try:
            Pickler(file).dump(functions)
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            raise ValueError(
                "with a GPU, or once autograd has started threads, the model must go to a new process, and it"
                f" cannot be pickled ({error}): pass a function that builds it"
            ) from error
        file.seek(0)
        program = f"import sys; sys.path[:] = {sys.path!r}; from gradparity import live; live.main({socket})"
        environment = {**os.environ, **_engine.host_environment(device)}
        command = [sys.executable, "-c", program]
        with subprocess.Popen(command, stdin=file, pass_fds=[socket], env=environment) as process:
            try:
                yield
            finally:
                process.kill()


def main(socket: int) -> None:
    """Runs in a fresh interpreter. Each worker unpickles for itself, since that may initialise CUDA."""
    pickled = sys.stdin.buffer.read()
    _serve(lambda name: pickle.loads(pickled)[name], socket)


@contextlib.contextmanager
def warm_parent(functions: Functions, device: str, socket: int, other_end: int) -> Iterator[None]:
    """It serves on `socket` while the block runs. The caller's own objects are never touched."""
    if device == "cuda" or _engine.cuda_has_started() or not _forks_can_run_backward():
        with _fresh_interpreter(functions, device, socket):
            yield
        return

    def serve() -> None:
        os.close(other_end)
        os.environ.update(_engine.host_environment(device))
        _serve(functions.__getitem__, socket)

    pid = _fork(serve)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
