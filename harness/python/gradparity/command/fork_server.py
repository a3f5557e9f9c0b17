"""Stops a script after its imports, and runs the rest of it in a new fork for each trial."""

import ast
import builtins
import contextlib
import gc
import os
import random
import signal
import stat
import sys
import threading
from pathlib import Path
from typing import Any

# Set in each fork, and so in every process that it starts.
FORKED_BY = "GRADPARITY_FORKED_BY"
# Its library starts it again in a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd"


def _last_import_line(file: str) -> int:
    """0 if the script has no source to read, or no import at its top level."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        body = ast.parse(Path(file).read_bytes()).body
        return max(node.lineno for node in body if isinstance(node, ast.Import | ast.ImportFrom))
    return 0


def _shared_descriptors() -> set[str]:
    """Those that forks would disturb for each other: sockets, and pipes and files that are being read."""
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.lstat().st_mode & stat.S_IRUSR and not link.is_char_device():
                found.add(link.name)
    return found


def _can_fork(descriptors_at_start: set[str]) -> bool:
    hooks = sys.modules.get("gradparity.command.hooks")
    if hooks is None or hooks.has_started_devices_or_training() or threading.active_count() > 1:
        return False
    # A BLAS library ends its threads before a fork. Any that are left would be missing in each trial.
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    names = [(task / "comm").read_text().strip() for task in Path("/proc/self/task").iterdir()]
    return len(names) - names.count(_HARMLESS_THREAD) == 1 and _shared_descriptors() <= descriptors_at_start


def _use_fresh_store_keys(run: int) -> None:
    """torchrun's store outlives the forks, and still holds the addresses of the last ones."""
    import torch.distributed as dist

    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    if rendezvous is not None:
        create = rendezvous._create_c10d_store
        rendezvous._create_c10d_store = lambda *args, **kwargs: dist.PrefixStore(
            f"gradparity/{run}", create(*args, **kwargs)
        )


def _serve_forks() -> None:
    """Returns only in the forks."""
    from gradparity._engine import CommandLink

    link, status, random_state = CommandLink(), None, random.getstate()
    gc.freeze()
    while run := link.next_fork(status):
        if (pid := os.fork()) == 0:
            link.close()
            os.environ[FORKED_BY] = str(os.getppid())
            random.setstate(random_state)  # Python seeds it anew in a fork.
            if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
                _use_fresh_store_keys(run)
            return
        status = os.waitpid(pid, 0)[1]
    code = os.waitstatus_to_exitcode(status or 0)
    os._exit(code if code >= 0 else 128 + signal.Signals(-code))


def start_after_imports() -> None:
    """Whatever the script does up to its last top-level import has then really run, in its own order."""
    if FORKED_BY in os.environ:
        return
    plain, descriptors, last_lines = builtins.__import__, _shared_descriptors(), {}

    def import_module(*args: Any, **kwargs: Any) -> Any:
        module = plain(*args, **kwargs)
        frame = sys._getframe().f_back
        if (
            frame is None
            or frame.f_code.co_name != "<module>"
            or frame.f_globals.get("__name__") != "__main__"
        ):
            return module
        file = frame.f_code.co_filename
        if file not in last_lines:
            last_lines[file] = _last_import_line(file)
        if frame.f_lineno == last_lines[file]:
            last_lines[file] = 0
            if builtins.__import__ is import_module:
                builtins.__import__ = plain
            if _can_fork(descriptors):
                _serve_forks()
        return module

    builtins.__import__ = import_module
