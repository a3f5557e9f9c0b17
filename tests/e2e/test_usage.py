"""Bad usage gets one line and exit status 2. The commands that run nothing."""

import os
import pty
import subprocess

import pytest
from harness import EXECUTABLE, FP32, ROOT, SUBJECTS, environment, gradparity, run

HEALTHY = SUBJECTS / "healthy_dropout.py"


def refused(done, words):
    assert done.returncode == 2
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "gradparity --help"),
        (["rnu"], "did you mean 'run'?"),
        (["hf:llama"], "did you mean 'run hf:llama'?"),
        (["run"], "SUBJECT"),
        (["run", "llama"], "did you mean 'hf:llama'?"),
        (["run", "hf:lama"], "did you mean 'hf:llama'?"),
        (["run", SUBJECTS / "healthy_dropuot.py"], "healthy_dropout.py'?"),
        (["run", HEALTHY, "--precison", "fp32"], "did you mean '--precision'?"),
        (["run", HEALTHY, "--precision", "fp32,bf61"], "did you mean 'bf16'?"),
        (["run", HEALTHY, "--precision", ""], "--precision"),
        (["run", HEALTHY, "--precision", "--seed", "1"], "precision"),
        (["run", HEALTHY, "--precision", "fp32", "--backward", "inside"], "needs autocast"),
        (["run", HEALTHY, "--jobs", "0"], "--jobs needs a whole number"),
        (["run", HEALTHY, "--seed", "1.5"], "--seed needs a whole number"),
        (["run", HEALTHY, "--timeout", "nan"], "--timeout needs a number of seconds"),
        (["run", HEALTHY, "--device", "gpu"], "unknown device"),
        (["run", HEALTHY, "--python", "/no/such/python"], "No such file"),
        (["run", HEALTHY, "--update-expectations"], "--expect"),
        (["run", "live:Model"], "only in the Python process"),
        (["explain", "frozen-input"], "did you mean 'frozen-inputs'?"),
        (["diff", "one"], "OLD_DIR NEW_DIR"),
    ],
)
def test_bad_usage_gets_one_line_and_leaves_no_folder(tmp_path, arguments, words):
    done = gradparity(*arguments, cwd=tmp_path)
    refused(done, words)
    assert len(done.stderr.splitlines()) == 1
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])


def test_a_gpu_that_is_not_there_is_bad_usage(tmp_path):
    done = gradparity("run", HEALTHY, "--device", "cuda", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    refused(done, "finds no GPU")


def test_a_malformed_subject_is_named_and_the_others_keep_their_results(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    (folder / "bad.py").write_text("def build():\n    return 3\n")
    saved = b"\xef\xbb\xbf" + HEALTHY.read_bytes().replace(b"\n", b"\r\n")
    (folder / "modèle 1.py").write_bytes(saved)
    subjects = [f"{HEALTHY}:biuld", folder / "bad.py", "no_such.module:build", folder / "modèle 1.py"]
    flags = ["--parallel", "None", "--tuning", "FULL", "--precision", "FP32"]
    result = run(folder / "résultats", *subjects, *flags)
    assert result.status == 2
    for words in ("healthy_dropout.py:build'?", "must return (model, inputs)", "no module named 'no_such'"):
        assert words in result.stderr
    assert result.model("modèle 1.py")["status"] == "pass"


def test_a_terminal_gets_a_bar_and_a_clean_run_exits_with_0(tmp_path):
    ours, theirs = pty.openpty()
    env = {key: value for key, value in environment(TERM="xterm").items() if key != "CI"}
    done = subprocess.run(
        [EXECUTABLE, "run", HEALTHY, *FP32], cwd=tmp_path, env=env, stderr=theirs, check=False
    )
    shown = os.read(ours, 65536).decode()
    assert done.returncode == 0
    assert "[########################] 2/2 cases" in shown
    assert "\n" not in shown
    assert (tmp_path / "gradparity-report" / "report.json").exists()


def test_list_shows_the_axes_and_a_subjects_cases():
    assert "40 cases for each subject" in gradparity("list").stdout
    cases = gradparity("list", HEALTHY, *FP32).stdout.splitlines()
    assert cases == [
        f"{HEALTHY} {one}/fp32/outside/full/none/single" for one in ("reentrant", "non-reentrant")
    ]


def test_the_page_of_causes_is_the_catalogue():
    assert gradparity("explain", "--markdown").stdout == (ROOT / "docs" / "causes.md").read_text()
    assert "requires_grad_()" in gradparity("explain", "Frozen-Inputs").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("do", "doctor"),
        ("run --prec", "--precision"),
        ("run --precision fp32,b", "fp32,bf16 fp32,bf16-true"),
        ("explain late", "late-binding"),
    ],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    script = gradparity("completion", "bash").stdout
    script += f"COMP_WORDS=(gradparity {typed}); COMP_CWORD={len(typed.split())}"
    script += "; _gradparity; echo ${COMPREPLY[*]}"
    assert (
        subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
        == offered + "\n"
    )


def test_doctor_tries_each_axis_value():
    done = gradparity("doctor")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert {"--tuning lora runs", "--parallel ddp runs", "--checkpoint reentrant runs"} <= set(lines)
    assert [line for line in lines if "--checkpoint bmtrain cannot run" in line]
    assert "fails on a healthy model" not in done.stdout


def test_a_suite_may_have_its_extension_in_capitals(tmp_path):
    (tmp_path / "SUITE.JSON").write_text(f'["{SUBJECTS / "frozen_inputs.py"}"]')
    done = gradparity("list", tmp_path / "SUITE.JSON")
    assert done.returncode == 0 and "frozen_inputs.py" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("line", "words"), [("None + 1", "TypeError: unsupported operand"), ("{}[0]", "KeyError: 0")]
)
def test_an_error_that_the_interpreter_raises_in_build_is_reported_with_its_line(tmp_path, line, words):
    (tmp_path / "model.py").write_text(f"def build():\n    return {line}\n")
    case = run(tmp_path / "out", tmp_path / "model.py", *FP32, "--checkpoint", "reentrant").case()
    assert case["status"] == "error" and words in case["reason"]
    assert 'model.py", line 2' in case["output"]
