"""--since takes over a subject only if nothing that it ran or read has changed."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import scripts
import torch
from harness import EXECUTABLE, FP32, SUBJECTS, environment, gradparity, run, wait_until
from safetensors.torch import save_file

FLAGS = [*FP32, "--checkpoint", "reentrant"]
# `faulty` is true once the subject's dependency has been changed.
SUBJECT = """
import os
{imports}
import frozen_inputs

def build():
    faulty = {faulty}
    return frozen_inputs.build() if faulty else frozen_inputs.build_fixed()
"""
LATE = """
import frozen_inputs

def build():
    model, inputs = frozen_inputs.build_fixed()
    model.register_forward_hook(lambda module, args, output: output * float(open("scale.txt").read()))
    return model, inputs
"""
# By name: what it imports, what makes it faulty, and the files that are then written.
CHANGED = {
    "module": ("import setting", "setting.FAULTY", {"setting.py": "FAULTY = 1\n"}),
    "base": ("from derived import Derived", "Derived.faulty", {"parent.py": "class Base: faulty = 1\n"}),
    "data": ("", "int(open('data.txt').read())", {"data.txt": "1"}),
    "link": ("", "int(open('link.txt').read())", {"../target.txt": "1"}),
    "beside": ("", "int(open(os.path.abspath('../beside.txt')).read())", {"../beside.txt": "1"}),
    "resolved": ("", "int(open(os.path.realpath('current/value')).read())", {"two/value": "1"}),
    "dated": ("", "os.path.getmtime('source.csv') > os.path.getmtime('late.py') + 1", {"source.csv": "1"}),
    "defaults": (
        "os.path.exists('made.cfg') or print(0, file=open('made.cfg', 'w'))",
        "int(open('made.cfg').read())",
        {"made.cfg": "1"},
    ),
    "token": ("", "os.environb.get(b'USE_CLS_TOKEN') == b'1'", {}),
    "rust": ("from safetensors.torch import load_file", "load_file('w.safetensors')['w'].item()", {}),
    "library": ("import dummy", "dummy.FAULTY", {"../site-packages/dummy.py": "FAULTY = 1\n"}),
    "hidden": ("import other", "other.FAULTY", {"other.py": "FAULTY = 1\n"}),
    "optional": ("from importlib.util import find_spec", "find_spec('extra')", {"extra.py": ""}),
    "absent": ("", "os.path.exists('override.json')", {"override.json": "{}"}),
    "listing": ("", "len(os.listdir('shards')) > 1", {"shards/b": ""}),
    "variable": ("", "os.environ.get('FAULTY')", {}),
    "copied": ("", "dict(os.environ.items()).get('FAULTY')", {}),
    "c_variable": ("import ctypes", "ctypes.CDLL(None).getenv(b'FAULTY')", {}),
    "program": ("import subprocess", "int(subprocess.check_output(['cat', 'piped']))", {"piped": "1"}),
}
UNCHANGED = {
    "healthy": ("", "False"),
    "failing": ("", "True"),
    "touched": ("", "int(open('touched.txt').read())"),
    "temporary": (
        "import tempfile",
        "tempfile.TemporaryDirectory().cleanup() or tempfile.TemporaryFile().read()",
    ),
    "logging_": ("", "print('built', file=open('log.txt', 'a'))"),
    "secret": ("", "os.environ['MY_PASSWORD'] == ''"),
}
FILES = {
    "setting.py": "FAULTY = 0\n",
    "parent.py": "class Base: faulty = 0\n",
    "derived.py": "from parent import Base\nclass Derived(Base): pass\n",
    "late.py": LATE,
    "scale.txt": "1",
    "shards/a": "",
    "one/value": "0",
    "source.csv": "0",
    "../site-packages/dummy.py": "FAULTY = 0\n",
    "../site-packages/other.py": "FAULTY = 0\n",
    **dict.fromkeys(["data.txt", "touched.txt", "piped", "../target.txt", "../beside.txt"], "0"),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_project(folder, subjects):
    folder.mkdir(parents=True)
    shutil.copy(SUBJECTS / "frozen_inputs.py", folder)
    write(folder, {f"{n}_.py": SUBJECT.format(imports=one[0], faulty=one[1]) for n, one in subjects.items()})
    return [f"{name}_.py" for name in subjects]


def taken_over(result):
    return {model["subject"] for model in result.report["models"] if model["cases"][0]["taken_over"]}


def results(result, subject):
    """Less what says where and when it ran."""
    return [{**case, "taken_over": None} for case in result.cases(subject)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One before every change, and one after."""
    project = tmp_path_factory.mktemp("since") / "project"
    subjects = [*make_project(project, CHANGED | UNCHANGED), "late.py"]
    write(project, FILES)
    (project / "link.txt").symlink_to("../target.txt")
    (project / "current").symlink_to("one")
    save_file({"w": torch.zeros(1)}, project / "w.safetensors")
    env = {
        "PYTHONPATH": str(project.parent / "site-packages"),
        "MY_PASSWORD": "one",
        "USE_CLS_TOKEN": "0",
        "JOB_ID": "1",
    }
    before = run(project / "before", *subjects, *FLAGS, cwd=project, env=env)

    for _, _, files in CHANGED.values():
        times = {name: (project / name).stat() for name in files if name.endswith(".txt")}
        write(project, files)
        for name, status in times.items():
            os.utime(project / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    (project / "current").unlink()
    (project / "current").symlink_to("two")
    save_file({"w": torch.ones(1)}, project / "w.safetensors")
    write(project, {"scale.txt": "2", "touched.txt": "0", "unrelated.py": "", "notes.md": ""})
    env |= {"FAULTY": "1", "MY_PASSWORD": "two", "USE_CLS_TOKEN": "1", "JOB_ID": "2"}
    return before, run(project / "after", *subjects, *FLAGS, "--since", "before", cwd=project, env=env)


@pytest.mark.parametrize("name", CHANGED)
def test_a_pass_does_not_outlast_a_change(runs, name):
    before, after = ({one["subject"]: one["status"] for one in each.report["models"]} for each in runs)
    assert (before[f"{name}_.py"], after[f"{name}_.py"]) == ("pass", "fail")


def test_the_others_are_taken_over_whole_and_marked(runs):
    before, after = runs
    assert taken_over(before) == set()
    assert taken_over(after) == {f"{name}_.py" for name in UNCHANGED}, after.stderr
    assert all(results(before, subject) == results(after, subject) for subject in taken_over(after))
    assert after.report["environment"] == before.report["environment"]
    for text in (after.stdout, *((after.folder / name).read_text() for name in ("report.md", "index.html"))):
        assert "6 models taken over" in " ".join(text.split())


def test_each_reason_is_named(runs):
    told = runs[1].stderr
    assert "running late.py: scale.txt has changed" in told
    assert "running absent_.py: override.json is new" in told
    assert "running program_.py: it runs the program cat" in told
    assert "the variable FAULTY has changed" in told


def test_a_fresh_clone_elsewhere_takes_over_and_its_scripts_run(tmp_path):
    old, new = tmp_path / "old" / "project", tmp_path / "new" / "deeper" / "clone"
    subjects = {name: UNCHANGED[name] for name in ("healthy", "failing")} | {
        "data": CHANGED["data"],
        "beside": CHANGED["beside"],
        "absolute": ("", f"int(open('{old}/fixed.txt').read())"),
    }
    names = make_project(old, subjects)
    write(old, dict.fromkeys(["data.txt", "../beside.txt", "fixed.txt"], "0"))
    run(tmp_path / "cache", *names, *FLAGS, cwd=old)
    shutil.copytree(old, new, copy_function=shutil.copy)
    write(new, {"../beside.txt": "1"})
    write(old, {"fixed.txt": "1"})

    result = run(new / "out", *names, *FLAGS, "--since", tmp_path / "cache", cwd=new)
    assert taken_over(result) == {"healthy_.py", "failing_.py", "data_.py"}, result.stderr
    assert [result.model(f"{name}_.py")["status"] for name in ("beside", "absolute")] == ["fail"] * 2
    shutil.rmtree(old / "__pycache__", ignore_errors=True)
    (old / "frozen_inputs.py").unlink()
    script = result.folder / result.case("failing_.py")["findings"][0]["script"]
    assert [status for status, _ in scripts.run_all([(script, ()), (script, ("--fix",))])] == [1, 0]
    assert str(new) not in (result.folder / "dependencies.jsonl").read_text()


def test_one_folder_serves_a_ci_job_from_its_first_run_on(tmp_path):
    project = tmp_path / "project"
    with socket.create_server(("127.0.0.1", 0)) as server:
        served = ("import socket", f"socket.create_connection({server.getsockname()}).close()")
        names = make_project(project, {"failing": UNCHANGED["failing"], "served": served})

        def again(*flags):
            return run(project / "out", *names, *FLAGS, "--since", "out", *flags, cwd=project)

        first = again("--expect", "known.json", "--update-expectations")
        assert (first.status, "nothing is taken over" in first.stderr) == (0, True)
        second = again()
        assert (second.status, taken_over(second)) == (1, {"failing_.py"})
        assert "running served_.py: it uses the network or a server" in second.stderr
    names.pop()
    # A result that was taken over can be taken over again, and then nothing needs torch.
    third = again("--expect", "known.json")
    assert (third.status, taken_over(third)) == (0, {"failing_.py"})
    assert third.report["environment"] == first.report["environment"]
    assert taken_over(again("--seed", "1")) == set()

    report = project / "out" / "report.json"
    report.write_text(report.read_text().replace('"status":"fail"', '"status":"pass"'))
    assert again("--seed", "1").status == 1


def test_a_run_that_is_stopped_keeps_what_it_took_over(tmp_path):
    project = tmp_path / "project"
    stops = ("", "os.path.exists('slow') and (open('waiting', 'w'), __import__('time').sleep(60))")
    arguments = [*make_project(project, {"healthy": UNCHANGED["healthy"], "stops": stops}), *FLAGS]
    run(project / "out", *arguments, cwd=project)
    (project / "slow").touch()
    command = [EXECUTABLE, "run", *arguments, "--since", "out", "--out", "out"]
    with subprocess.Popen(command, cwd=project, env=environment()) as process:
        wait_until((project / "waiting").exists)
        process.terminate()
    (project / "slow").unlink()
    assert taken_over(run(project / "out", *arguments, "--since", "out", cwd=project)) == {"healthy_.py"}


def test_merged_shards_of_every_host_are_taken_over(tmp_path):
    subjects = ["hf:llama", "native:gpt2", "--tuning", "full,lora", "--precision", "fp32"]
    for shard in ("1", "2"):
        run(tmp_path / shard, *subjects, "--shard", f"{shard}/2", cwd=tmp_path)
    assert gradparity("merge", "1", "2", "--out", "merged", cwd=tmp_path).returncode == 0
    result = run(tmp_path / "out", *subjects, "--since", "merged", cwd=tmp_path)
    assert (result.status, len(taken_over(result))) == (0, 2), result.stderr


def test_an_edit_to_one_model_of_transformers_leaves_the_others(tmp_path):
    installed = next(Path(path) for path in sys.path if Path(path, "transformers").is_dir()) / "transformers"
    library = tmp_path / "site-packages" / "transformers"
    shutil.copytree(installed, library, copy_function=os.symlink)
    arguments = ["hf:llama", "hf:gpt2", *FLAGS, "--since", tmp_path / "out"]
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(library.parent), "PYTHONDONTWRITEBYTECODE": "1"}}
    run(tmp_path / "out", *arguments, **options)
    file = library / "models" / "llama" / "modeling_llama.py"
    text = file.read_text()
    file.unlink()
    file.write_text(text + "\nLlamaPreTrainedModel.supports_gradient_checkpointing = False\n")
    result = run(tmp_path / "out", *arguments, **options)
    assert (taken_over(result), result.model("llama")["status"]) == ({"hf:gpt2"}, "unsupported")


def test_watch_runs_only_what_a_saved_data_file_changes(tmp_path):
    project = tmp_path / "project"
    names = make_project(project, {"healthy": UNCHANGED["healthy"], "data": CHANGED["data"]})
    write(project, {"data.txt": "0"})
    command = [EXECUTABLE, "run", *names, *FLAGS, "--watch", "--out", "out"]
    with subprocess.Popen(
        command, cwd=project, env=environment(), stdout=subprocess.PIPE, text=True
    ) as watch:

        def verdicts():
            assert any(line.startswith("Watching") for line in iter(watch.stdout.readline, ""))
            models = json.loads((project / "out" / "report.json").read_text())["models"]
            return [(model["status"], model["cases"][0]["taken_over"]) for model in models]

        try:
            assert verdicts() == [("pass", False), ("pass", False)]
            write(project, {"data.txt": "1"})
            assert verdicts() == [("pass", True), ("fail", False)]
        finally:
            watch.kill()
