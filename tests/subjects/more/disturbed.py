"""A healthy model, while something goes wrong around it. The marker file makes each happen once."""

import os
import signal
from functools import partial
from pathlib import Path

from unruly import unruly


def ancestor(levels):
    pid = os.getpid()
    for _ in range(levels):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid


def kill_once(levels):
    marker = Path(os.environ["MARKERS"], str(levels))
    if not marker.exists():
        marker.touch()
        os.kill(ancestor(levels), signal.SIGKILL)
        signal.pause()


trial_killed_once = partial(unruly, partial(kill_once, 0))
worker_killed_once = partial(unruly, partial(kill_once, 1))
warm_parent_killed_once = partial(unruly, partial(kill_once, 2))
trial_always_killed = partial(unruly, lambda: os.kill(os.getpid(), signal.SIGKILL))


def recorder_breaks():
    """Only with checkpointing, so that it would be easy to take for the model's crash."""

    def break_it():
        from gradparity.probes import probe

        probe.size_in_bytes = None

    return unruly(break_it)


def recorder_breaks_under_autocast():
    """In the control too, so that it would be easy to take for a mode that is not supported."""
    from gradparity.session import Session

    plain = Session._autocast
    Session._autocast = lambda session: None if session.trial.precision == "bf16" else plain(session)
    return unruly(lambda: None)
