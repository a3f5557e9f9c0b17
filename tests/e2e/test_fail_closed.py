"""What goes wrong in or around gradparity is never a pass, and never the subject's crash."""

import os
import shutil

import pytest
from harness import FP32, ONE_PROCESS, SUBJECTS, not_passing, run

FILE = SUBJECTS / "more" / "disturbed.py"
KILLED_ONCE = ["trial_killed_once", "worker_killed_once", "warm_parent_killed_once"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disturbed")
    names = [*KILLED_ONCE, "trial_always_killed", "recorder_breaks", "recorder_breaks_under_autocast"]
    flags = [
        *ONE_PROCESS,
        "--precision",
        "fp32,bf16",
        "--backward",
        "outside",
        "--checkpoint",
        "non-reentrant",
    ]
    subjects = [f"{FILE}:{name}" for name in names]
    done = run(folder / "out", *subjects, *flags, "--jobs", 1, env={"MARKERS": str(folder)})
    assert {"0", "1", "2"} <= set(os.listdir(folder))
    return done


@pytest.mark.parametrize("name", KILLED_ONCE)
def test_a_process_that_is_killed_once_costs_no_case(result, name):
    assert not_passing(result.cases(f":{name}")) == []


def test_a_trial_that_is_killed_twice_is_an_error(result):
    case = result.case(":trial_always_killed", precision="fp32")
    assert case["status"] == "error" and "killed from outside, twice" in case["reason"]
    assert result.status == 3


@pytest.mark.parametrize("name", ["recorder_breaks", "recorder_breaks_under_autocast"])
def test_our_own_exception_is_an_error_with_our_traceback(result, name):
    case = result.case(f":{name}", precision="bf16")
    assert case["status"] == "error" and "a fault in gradparity itself" in case["reason"]
    assert 'File "gradparity/' in case["output"]


def test_a_hook_that_does_not_fire_stops_every_case(tmp_path):
    # As if a new torch had a checkpoint that gets past the hook.
    (tmp_path / "sitecustomize.py").write_text(
        "import torch.utils.checkpoint as module\n"
        "def checkpoint(function, *args, use_reentrant=None): return function(*args)\n"
        "module.checkpoint = checkpoint\n"
        "checkpoint.__wrapped__ = lambda function, *args, use_reentrant=None: None\n"
    )
    done = run(tmp_path / "out", SUBJECTS / "healthy_dropout.py", *FP32, env={"PYTHONPATH": str(tmp_path)})
    assert done.status == 3
    assert all(
        "self-test fails here: the recomputation of a reentrant" in case["reason"] for case in done.cases()
    )


def test_no_report_names_the_home_folder(tmp_path):
    project = tmp_path / "home" / "project"
    project.mkdir(parents=True)
    shutil.copy(SUBJECTS / "inplace_input_edit.py", project)
    done = run(
        project / "out", "inplace_input_edit.py", *FP32, cwd=project, env={"HOME": str(project.parent)}
    )
    case = done.case(checkpoint="reentrant")
    assert case["findings"][0]["file"] == "inplace_input_edit.py"
    assert 'File "torch/' in case["output"]
    for path in done.folder.rglob("*.*"):
        assert str(tmp_path) not in path.read_text() and "site-packages" not in path.read_text()


@pytest.mark.parametrize("mode", [{"parallel": "unheard-of"}, {"tuning": "unheard-of"}, {"new-axis": "off"}])
def test_the_python_host_refuses_an_axis_or_a_value_that_it_has_no_code_for(mode):
    from gradparity.session import refuse_unknown_values

    with pytest.raises(NotImplementedError, match=f"does not apply --{next(iter(mode))} "):
        refuse_unknown_values({"checkpoint": "reentrant", **mode})
