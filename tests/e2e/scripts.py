"""Runs the scripts of a report, which confirm its findings and remedies in plain PyTorch.

    python tests/e2e/scripts.py REPORT_FOLDER...

Each must exit with 1, and with 0 under --fix if its remedies are called verified.
"""

import contextlib
import io
import json
import multiprocessing
import os
import resource
import runpy
import sys
from pathlib import Path

from harness import EXECUTABLE

# Imported once here, so that each script starts in a fork at no cost.
PRELOADED = ["torch", "torch._dynamo", "transformers.modeling_utils", "peft"]


def _run_in_fork(script, arguments, with_gradparity):
    # A reentrant backward can be endless.
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    if with_gradparity:
        sys.path.insert(0, str(EXECUTABLE.parents[2]))
    else:
        sys.modules["gradparity"] = None
    sys.dont_write_bytecode = True
    sys.argv = [str(script), *arguments]
    # The script starts processes of its own, which those of a pool may not.
    multiprocessing.current_process().daemon = False
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as ending:
            return ending.code, output.getvalue()


def run_all(calls, with_gradparity=False):
    """For each script and its arguments, the exit status and the output."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with context.Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
        return pool.starmap(_run_in_fork, [(*call, with_gradparity) for call in calls], chunksize=1)


def expected_statuses(folder):
    """By script and arguments."""
    expected = {}
    for model in json.loads(Path(folder, "report.json").read_text())["models"]:
        for finding in (finding for case in model["cases"] for finding in case["findings"]):
            assert finding["script"], (model["subject"], finding["message"])
            script = Path(folder, finding["script"]).absolute()
            expected[script, ()] = 1
            if finding["remedy"] and finding["remedy"]["verified"]:
                expected[script, ("--fix",)] = 0
    return expected


def unconfirmed(*folders, with_gradparity=False):
    """A line for each run of a script that ends otherwise than its report says, and the number of runs."""
    expected = {call: status for folder in folders for call, status in expected_statuses(folder).items()}
    problems = [
        f"{script} {' '.join(arguments)} exits with {status}:\n{output[-700:]}"
        for (script, arguments), (status, output) in zip(expected, run_all(list(expected), with_gradparity))
        if status != expected[script, arguments]
    ]
    return problems, len(expected)


if __name__ == "__main__":
    found, count = unconfirmed(*sys.argv[1:])
    print(*found, f"{count - len(found)} of {count} runs of scripts end as the reports say", sep="\n")
    sys.exit(1 if found else 0)
