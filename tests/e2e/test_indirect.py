"""Flags and state that are reached only indirectly, and differences that are no faults."""

import re

import pytest
from harness import ONE_PROCESS, SUBJECTS, kinds, not_passing, run

FILE = SUBJECTS / "field" / "indirect.py"
FLAGS = re.findall(r"^def (flag_\w+)", FILE.read_text(), re.MULTILINE)
STATE = re.findall(r"^def (state_\w+)", FILE.read_text(), re.MULTILINE)
assert FLAGS and STATE
FAULTY = {
    **{name: {"wrong_grad", "wrong_loss"} for name in FLAGS},
    **{name: {"state_drift"} for name in STATE},
    "on_and_never_used": {"ineffective"},
    "reversible_that_rebuilds_wrongly": {"wrong_grad"},
}
ONE_MODE = ["--precision", "fp32", "--tuning", "full"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    subjects = [f"{FILE}:{name}" for name in [*FAULTY, "reversible"]]
    return run(tmp_path_factory.mktemp("indirect"), *subjects, *ONE_PROCESS, *ONE_MODE)


@pytest.mark.parametrize(("name", "wanted"), FAULTY.items())
def test_a_faulty_subject_fails_with_exactly_its_kinds(result, name, wanted):
    assert {frozenset(kinds(case)) for case in result.cases(f":{name}")} == {frozenset(wanted)}


def test_a_reversible_layer_may_round_what_it_rebuilds(result):
    assert "vanishes in float64" in result.case(":reversible")["cleared"]


def test_a_loss_may_round_to_its_next_value(tmp_path):
    result = run(tmp_path, "hf:nllb-moe", "--parallel", "none", "--precision", "fp32", "--tuning", "lora")
    assert not_passing(result.cases("nllb-moe")) == []


def test_ddp_refuses_lazy_layers_itself(tmp_path):
    result = run(tmp_path, f"{FILE}:lazy_layers", "--parallel", "ddp", "--checkpoint", "reentrant", *ONE_MODE)
    case = result.case(":lazy_layers")
    assert case["status"] == "unsupported"
    assert "uninitialized parameters" in case["reason"]


def test_a_second_backward_under_a_selective_policy_shows_torchs_own_error(tmp_path):
    result = run(tmp_path, f"{FILE}:gradient_penalty", "--checkpoint", "selective", *ONE_PROCESS, *ONE_MODE)
    case = result.case(":gradient_penalty")
    assert kinds(case) == {"crash"}
    assert "backward an extra time" in case["findings"][0]["message"]
