"""Runs `gradparity exec` in a folder with a copy of the test scripts."""

import json
import shutil
import textwrap
from pathlib import Path

from harness import ROOT, Run, causes, gradparity, kinds

# One thread, since two tests share two cores.
VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
TORCHRUN = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]

# The start of a script that has a model and an optimizer. `train` runs its loop.
PREAMBLE = """
import os, sys, time
import torch
from tiny import Net, checkpoint

model = Net(os.environ.get("FAULT", ""))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def train(steps=10**9, batch=lambda: torch.randn(256, 32), after_step=lambda step: None):
    for step in range(steps):
        model(batch()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)
"""


def project(tmp_path, script=None):
    """With `script`, train.py is the preamble and that text."""
    folder = Path(shutil.copytree(ROOT / "tests" / "scripts", tmp_path / "project", dirs_exist_ok=True))
    if script is not None:
        (folder / "train.py").write_text(PREAMBLE + textwrap.dedent(script))
    return folder


def execute(folder, *command, flags=(), env=None):
    out = folder.parent / "report"
    done = gradparity("exec", "--out", out, *flags, "--", *command, cwd=folder, env=VARIABLES | (env or {}))
    assert (out / "report.json").exists(), done.stderr
    return Run(done.returncode, done.stdout, done.stderr, out, json.loads((out / "report.json").read_text()))


def runs_of(result):
    return result.stderr.count("] run ")


def assert_passes(result):
    assert (result.case()["status"], result.status) == ("pass", 0), result.stdout
    memory = result.case()["memory"]
    assert 0 < memory["checkpointed"] < memory["control"]


def assert_fails(result, cause, wanted):
    case = result.case()
    assert (result.status, causes(case), kinds(case)) == (1, {cause}, wanted), result.stdout
    assert all(finding["remedy"]["verified"] and finding["source"] for finding in case["findings"])


def contents(folder):
    """What is in it, with modes and the times of files."""
    return {
        path: (
            path.lstat().st_mode,
            path.is_symlink() and path.readlink(),
            path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns),
        )
        for path in folder.rglob("*")
    }
