"""Faults of other shapes, whose answers are the comments in their file."""

import re

import pytest
import scripts
from harness import ONE_PROCESS, SUBJECTS, causes, kinds, not_passing, run

FILE = SUBJECTS / "more" / "faults.py"


def answers():
    """Each subject's cause, module and line. A marked line may stand just above its subject."""
    text = FILE.read_text()
    names = re.findall(r"@subject\nclass (\w+)", text)
    marks = [
        (mark[1], None if mark[2] == "-" else mark[2], number)
        for number, line in enumerate(text.splitlines(), 1)
        if (mark := re.search(r"# fault: (\S+) (\S+)", line))
    ]
    return dict(zip(names, marks, strict=True))


ANSWERS = answers()
assert ANSWERS
WRONG_GRAD = {"wrong_grad"}
WRONG_FORWARD = {"wrong_grad", "wrong_loss"}
WRONG_STATE = {"wrong_grad", "wrong_loss", "state_drift"}
# The same in fp32 and bf16.
KINDS_IN_BOTH_VARIANTS = {
    "NoisyRouter": WRONG_STATE,
    "NumpyShift": WRONG_STATE,
    "Tempered": WRONG_GRAD,
    "DroppedMask": WRONG_FORWARD,
    "CutGraph": {"missing_grad"},
    "KeptForLogging": {"ineffective"},
    "Codebook": WRONG_STATE,
    "ResidualInPlace": {"crash"},
    "SharedKeys": WRONG_FORWARD,
    "RareSkip": WRONG_STATE,
    "LateSchedule": {"state_drift"},
    "PositionsInPlace": {"crash"},
    "SwitchWithNoTaker": {"crash"},
}
KINDS_IF_REENTRANT = {
    **KINDS_IN_BOTH_VARIANTS,
    "BalanceLoss": WRONG_GRAD,
    "InputOnlyCheckpoint": {"missing_grad"},
    "InferenceShortcut": WRONG_FORWARD,
    "SpareProbe": WRONG_GRAD,
    "DepthScale": WRONG_GRAD,
    "BiasHandedOn": {"crash"},
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    subjects = [f"{FILE}:{name}{twin}" for name in ANSWERS for twin in ("", "Mended")]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16", "--backward", "outside"]
    return run(tmp_path_factory.mktemp("more"), *subjects, *flags)


@pytest.mark.parametrize("name", ANSWERS)
def test_the_fault_has_exactly_its_kinds(result, name):
    for case in result.cases(f":{name}", checkpoint="reentrant"):
        assert kinds(case) == KINDS_IF_REENTRANT[name], case["reproduce"]
    for case in result.cases(f":{name}", checkpoint="non-reentrant"):
        assert kinds(case) == KINDS_IN_BOTH_VARIANTS.get(name, set()), case["reproduce"]


@pytest.mark.parametrize("name", ANSWERS)
def test_the_fault_gets_its_cause_module_and_line(result, name):
    cause, module, line = ANSWERS[name]
    failed = [case for case in result.cases(f":{name}") if case["status"] == "fail"]
    assert {case["mode"]["precision"] for case in failed} == {"fp32", "bf16"}
    for case in failed:
        assert causes(case) == {cause}, case["reproduce"]
        assert {(finding["module"], finding["line"]) for finding in case["findings"]} == {(module, line)}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_remedy_of_the_catalogue_fixes_it(result, name):
    assert not_passing(result.cases(f":{name}Mended")) == []


def test_plain_pytorch_confirms_each_failure_and_each_verified_remedy(result):
    problems, count = scripts.unconfirmed(result.folder)
    assert (problems, count > len(ANSWERS)) == ([], True)


def test_frozen_inputs_are_named_where_fixing_them_reveals_a_crash(tmp_path):
    flags = ["--parallel", "none", "--tuning", "lora", "--precision", "fp32", "--checkpoint", "reentrant"]
    (finding,) = run(tmp_path, f"{FILE}:BiasHandedOn", *flags).case()["findings"]
    assert (finding["kind"], finding["cause"]) == ("missing_grad", "frozen-inputs")
    assert finding["remedy"]["verified"]
    assert "non-reentrant" in finding["remedy"]["text"]
