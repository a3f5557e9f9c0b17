"""Subjects from public bug reports and from stress. Their verdicts were measured with plain PyTorch,
and their causes and lines are model-labelled."""

import functools
import json

import pytest
import scripts
from harness import SUBJECTS, not_passing, run

CHECKS = [
    {**check, "subject": f"{folder}/{check['subject']}"}
    for folder in ("field", "reported")
    for check in json.loads((SUBJECTS / folder / "expected.json").read_text())
]
FAILING = [check for check in CHECKS if check["status"] == ["fail"]]
DEFAULTS = {"--parallel": "none", "--precision": "fp32", "--tuning": "full"}


def each(checks):
    return pytest.mark.parametrize(
        "check", checks, ids=lambda one: f"{one['subject']} {one['flags']}".strip()
    )


@pytest.fixture(scope="module")
def run_with(tmp_path_factory):
    @functools.cache
    def run_all(flags):
        words = flags.split()
        axes = [word for pair in (DEFAULTS | dict(zip(words[::2], words[1::2]))).items() for word in pair]
        subjects = [SUBJECTS / check["subject"] for check in CHECKS if check["flags"] == flags]
        return run(tmp_path_factory.mktemp("field"), *subjects, *axes)

    return run_all


def findings(run_with, check):
    return [
        one for case in run_with(check["flags"]).cases(f"/{check['subject']}") for one in case["findings"]
    ]


@each(CHECKS)
def test_the_verdict_is_right(run_with, check):
    model = run_with(check["flags"]).model(f"/{check['subject']}")
    assert model["status"] in check["status"], not_passing(model["cases"])


@each([check for check in FAILING if "causes" in check])
def test_the_cause_and_the_line_are_right(run_with, check):
    found = findings(run_with, check)
    assert {finding["cause"] for finding in found} <= set(check["causes"])
    assert all(finding["fact"]["text"] for finding in found)
    places = {(finding["cause"], finding["line"]) for finding in found}
    if "all_causes" in check:
        assert sorted(cause for cause, _ in places) == sorted(check["all_causes"])
    if "lines" in check:
        assert any(abs(line - wanted) <= 1 for _, line in places for wanted in check["lines"]), places


def test_plain_pytorch_confirms_each_failure_and_each_verified_remedy(run_with):
    problems, runs = scripts.unconfirmed(*{run_with(check["flags"]).folder for check in FAILING})
    assert problems == []
    assert runs > len(FAILING)
