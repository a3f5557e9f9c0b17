"""Running a command and measuring it."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
GRADPARITY = Path(sys.executable).with_name("gradparity")


def seconds(*command: Any, repeats: int = 1, statuses: tuple[int, ...] = (0, 1), **environment: str) -> float:
    """The best wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), env=os.environ | environment, capture_output=True, text=True
        )
        times.append(time.perf_counter() - start)
        if done.returncode not in statuses:
            sys.exit(
                f"{command[:3]} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
            )
    return min(times)


def _family(pid: str) -> list[str]:
    children = [
        child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    return [pid, *(inner for child in children for inner in _family(child))]


def _proportional_size(pid: str) -> int:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except ProcessLookupError:
        return 0  # It has ended, and its parent has not collected it yet.
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))


def peak_bytes(*command: Any) -> tuple[int, float]:
    """The most memory that a command's processes hold together, shared pages once; and its time."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(map(_proportional_size, _family(str(process.pid)))))
        except OSError:
            continue  # A process ended while it was read.
        time.sleep(0.1)
    if process.returncode not in (0, 1):
        sys.exit(f"{command[:3]} ended with {process.returncode}")
    return peak, time.perf_counter() - start
