"""A run that is cut short leaves no process and no pass, and --resume finishes it."""

import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import EXECUTABLE, SUBJECTS, alive, environment, gradparity, run, wait_until

FLAGS = ["--precision", "fp32", "--tuning", "full", "--jobs", "1"]
# Its ranks stop in mid-forward for as long as a file is there.
GATED = """
import os, time
from frozen_inputs import build as plain

def wait(module, args):
    while "RANK" in os.environ and os.path.exists("gate"):
        open("waiting", "w").close()
        time.sleep(0.05)

def build():
    model, inputs = plain()
    model.register_forward_pre_hook(wait)
    return model, inputs
"""


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for file in files for child in file.read_text().split()]
    return children + [inner for child in children for inner in descendants(child)]


def start(folder, *arguments, **options):
    command = [EXECUTABLE, "run", *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment(), text=True, **options)


def project(folder):
    shutil.copy(SUBJECTS / "frozen_inputs.py", folder)
    (folder / "gated.py").write_text(GATED)


def results(report):
    """Less what differs between any two runs."""
    return [
        {**model, "cases": [{**case, "seconds": 0} for case in model["cases"]]} for model in report["models"]
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("interrupted")


@pytest.fixture(scope="module")
def unbroken(folder):
    project(folder)
    return run(folder / "out", "gated.py", *FLAGS, cwd=folder).report


def stop_in_the_ranks(folder, how, *flags):
    (folder / "gate").touch()
    (folder / "waiting").unlink(missing_ok=True)
    process = start(folder, "gated.py", *FLAGS, "--out", "out", *flags, stderr=subprocess.PIPE)
    wait_until((folder / "waiting").exists)
    family = descendants(process.pid)
    process.send_signal(how)
    told = process.communicate()[1]
    (folder / "gate").unlink()
    assert process.returncode == -how
    assert len(family) >= 4
    wait_until(lambda: not any(map(alive, family)), 10)
    assert {path.name for path in (folder / "out").rglob("*")} == {"models", "progress.jsonl"}
    return told


def test_each_signal_ends_every_process_and_resume_finishes_the_run(folder, unbroken):
    assert "--resume" in stop_in_the_ranks(folder, signal.SIGINT)
    assert "--resume" in stop_in_the_ranks(folder, signal.SIGTERM, "--resume")
    stop_in_the_ranks(folder, signal.SIGKILL, "--resume")
    with (folder / "out" / "progress.jsonl").open("a") as journal:
        journal.write('{"a torn": "li')

    def resume(*flags):
        return gradparity("run", "gated.py", *FLAGS, "--out", "out", "--resume", *flags, cwd=folder)

    def refused(words, *flags):
        done = resume(*flags)
        return done.returncode == 2 and words in done.stderr

    assert refused("other subjects, modes or options", "--step", "accumulate")
    neighbour = folder / "frozen_inputs.py"
    neighbour.write_text(neighbour.read_text() + "\n")
    assert refused("frozen_inputs.py has changed")
    project(folder)
    journal = folder / "out" / "progress.jsonl"
    saved = journal.read_text()
    journal.write_text(saved.replace(unbroken["environment"]["torch"], "1.13.0", 1))
    assert refused("torch was 1.13.0")
    journal.write_text(saved)

    done = resume()
    assert done.returncode == 1
    assert "[2/2]" in done.stderr.splitlines()[-1]
    assert results(json.loads((folder / "out" / "report.json").read_text())) == results(unbroken)
    assert not journal.exists()


def test_resume_repeats_a_case_that_was_an_error(folder, unbroken):
    stop_in_the_ranks(folder, signal.SIGINT)
    journal = folder / "out" / "progress.jsonl"
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    first = next(record for record in records if record.get("models"))
    first["models"][0]["cases"][0].update(status="error", reason="no space left on device", findings=[])
    journal.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    resumed = run(folder / "out", "gated.py", *FLAGS, "--resume", cwd=folder)
    assert results(resumed.report) == results(unbroken)


def test_a_full_disk_ends_the_run_with_no_report(tmp_path):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))

    subject = SUBJECTS / "healthy_dropout.py"
    flags = ["--parallel", "none", "--tuning", "full"]
    process = start(tmp_path, subject, *flags, preexec_fn=little_room, stderr=subprocess.PIPE)
    assert "add --resume" in process.communicate()[1]
    assert process.returncode == 2
    assert not (tmp_path / "gradparity-report" / "report.json").exists()
    assert run(tmp_path / "gradparity-report", subject, *flags, "--resume").status == 0


def test_watch_gives_a_fresh_verdict_for_each_save(tmp_path):
    (tmp_path / "setting.py").write_text("FIXED = 0\n")
    shutil.copy(SUBJECTS / "frozen_inputs.py", tmp_path)
    (tmp_path / "model.py").write_text(
        "import setting\nfrom frozen_inputs import *\nbuild = build_fixed if setting.FIXED else build\n"
    )
    process = start(tmp_path, "model.py", *FLAGS, "--parallel", "none", "--watch", stdout=subprocess.PIPE)

    def verdict():
        while not (line := process.stdout.readline()).startswith("Watching"):
            assert line
        return json.loads((tmp_path / "gradparity-report" / "report.json").read_text())["models"][0]["status"]

    try:
        assert verdict() == "fail"
        # The same size, and within a second: cached bytecode would miss these.
        for text, status in [("FIXED = 1\n", "pass"), ("FIXED = (\n", "error"), ("FIXED = 0\n", "fail")]:
            (tmp_path / "setting.py").write_text(text)
            assert verdict() == status
    finally:
        process.kill()
        process.communicate()
