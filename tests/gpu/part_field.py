"""The subjects from public bug reports, and kernels that do not repeat themselves."""

import json

import pytest
from harness import SUBJECTS, causes, not_passing, run
from test_field import CHECKS, DEFAULTS

ON_GPU = SUBJECTS / "more" / "on_gpu.py"
UNREPEATABLE = ["attention", "atomic_adds", "convolutions"]
# These name the CPU in their code, or show a fault of its kernels.
ON_CPU_ALONE = ()
CHOSEN = [check for check in CHECKS if not any(name in check["subject"] for name in ON_CPU_ALONE)]


def entry(check):
    words = check["flags"].split()
    axes = DEFAULTS | dict(zip(words[::2], words[1::2]))
    return {"subject": str(SUBJECTS / check["subject"]), **{key[2:]: value for key, value in axes.items()}}


@pytest.fixture(scope="module")
def chosen(device):
    return CHOSEN if device == "cuda" else CHOSEN[::4]


@pytest.fixture(scope="module")
def result(tmp_path_factory, on_device, chosen):
    folder = tmp_path_factory.mktemp("field")
    (folder / "suite.json").write_text(json.dumps(list(map(entry, chosen))))
    return run(folder / "out", folder / "suite.json", *on_device)


def test_kernels_that_do_not_repeat_themselves_raise_no_alarm_and_hide_no_fault(tmp_path, on_device):
    subjects = [f"{ON_GPU}:{name}{twin}" for name in UNREPEATABLE for twin in ("", "_with_a_fault")]
    flags = ["--parallel", "none", "--tuning", "full", "--precision", "fp32,bf16", "--backward", "outside"]
    done = run(tmp_path, *subjects, *flags, *on_device)
    for name in UNREPEATABLE:
        assert not_passing(done.cases(f":{name}")) == []
        assert {case["status"] for case in done.cases(f":{name}_with_a_fault")} == {"fail"}


def test_the_verdicts_and_the_causes_are_right(result, chosen):
    wrong = []
    for check in chosen:
        axes = {key: value.split(",") for key, value in entry(check).items() if key != "subject"}
        cases = [
            case
            for case in result.cases(f"/{check['subject']}")
            if all(case["mode"].get(axis, values[0]) in values for axis, values in axes.items())
        ]
        status = min(
            (case["status"] for case in cases),
            key=["fail", "error", "inconclusive", "pass", "unsupported"].index,
        )
        found = set().union(*map(causes, cases))
        if status not in check["status"] or not found <= set(check.get("causes", found)):
            wrong.append((check["subject"], found, not_passing(cases)[:1]))
    print(f"{len(chosen) - len(wrong)} of {len(chosen)} are right", *wrong, sep="\n")
    assert not wrong
