"""Lets patched library code, which is handed no recorder, add a note to the running trial."""

from gradparity._engine import Recorder

# The running trial's, or None between trials.
recorder: Recorder | None = None


def add(text: str) -> None:
    if recorder is not None:
        recorder.note(text)
