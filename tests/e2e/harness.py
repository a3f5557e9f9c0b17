"""Runs the built executable as a user would, and reads what it wrote."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLUGIN = ROOT / "build" / "tests" / "native" / "libsubjects.so"
SUBJECTS = ROOT / "tests" / "subjects"
EXECUTABLE = ROOT / "build" / "package" / "gradparity" / "bin" / "gradparity"
ONE_PROCESS = ["--parallel", "none", "--tuning", "full"]
FP32 = [*ONE_PROCESS, "--precision", "fp32"]


def environment(**more):
    """The executable takes python3 from the path, so this interpreter's folder goes first."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **more}


def gradparity(*arguments, cwd=None, env=None, timeout=900):
    return subprocess.run(
        [EXECUTABLE, *map(str, arguments)],
        cwd=cwd,
        env=environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path
    report: dict

    def model(self, subject):
        """`subject` is the end of its name."""
        (found,) = [one for one in self.report["models"] if one["subject"].endswith(subject)]
        return found

    def cases(self, subject="", **mode):
        found = [
            case
            for model in self.report["models"]
            if model["subject"].endswith(subject)
            for case in model["cases"]
            if mode.items() <= case["mode"].items()
        ]
        assert found, f"no case of {subject} in {mode}"
        return found

    def case(self, subject="", **mode):
        (found,) = self.cases(subject, **mode)
        return found


def run(folder, *arguments, **options):
    """`gradparity run` with its report. Each call pays for torch's import, so give it many subjects."""
    done = gradparity("run", *arguments, "--out", folder, **options)
    path = Path(folder) / "report.json"
    assert path.exists(), done.stderr
    return Run(done.returncode, done.stdout, done.stderr, Path(folder), json.loads(path.read_text()))


def kinds(case):
    return {finding["kind"] for finding in case["findings"]}


def causes(case):
    return {finding["cause"] for finding in case["findings"]}


def not_passing(cases):
    """Short enough to read when an assertion shows it."""
    return [
        (case["reproduce"], case["status"], case["reason"], [one["message"] for one in case["findings"]])
        for case in cases
        if case["status"] != "pass"
    ]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(holds, seconds=240):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
