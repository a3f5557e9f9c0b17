"""Subjects from public bug reports and from stress. Their verdicts were measured with plain PyTorch."""

import functools
import json

import pytest
from harness import SUBJECTS, not_passing, run

FOLDER = SUBJECTS / "field"
CHECKS = json.loads((FOLDER / "expected.json").read_text())
DEFAULTS = {"--parallel": "none", "--precision": "fp32", "--tuning": "full"}


@pytest.fixture(scope="module")
def run_with(tmp_path_factory):
    @functools.cache
    def run_all(flags):
        words = flags.split()
        axes = [word for pair in (DEFAULTS | dict(zip(words[::2], words[1::2]))).items() for word in pair]
        subjects = [FOLDER / check["subject"] for check in CHECKS if check["flags"] == flags]
        return run(tmp_path_factory.mktemp("field"), *subjects, *axes)

    return run_all


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: f"{check['subject']} {check['flags']}".strip())
def test_the_verdict_is_right(run_with, check):
    model = run_with(check["flags"]).model(f"/{check['subject']}")
    assert model["status"] in check["status"], not_passing(model["cases"])
