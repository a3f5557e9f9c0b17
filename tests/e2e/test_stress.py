"""Subjects written to fool the verdict, in both variants or as they arrive."""

import re

import pytest
from harness import ONE_PROCESS, SUBJECTS, kinds, not_passing, run

FILE = SUBJECTS / "field" / "stress.py"
HEALTHY = re.findall(r"^def (healthy_\w+)", FILE.read_text(), re.MULTILINE)
assert HEALTHY
FAULTY = {
    "faulty_function_with_dropout": {"wrong_grad", "wrong_loss", "state_drift"},
    "faulty_constructor_flag_drops_an_argument": {"wrong_grad", "wrong_loss"},
    "faulty_global_counter": {"state_drift"},
    "faulty_memory_bank": {"state_drift"},
    "faulty_private_generator_with_rare_effect": {"state_drift"},
    "faulty_unregistered_weight": {"missing_grad"},
    "faulty_cache_of_weights_goes_stale": {"wrong_grad"},
    "faulty_only_in_bf16_by_two_percent": {"wrong_grad"},
    "faulty_on_the_twentieth_batch": {"wrong_grad", "wrong_loss", "state_drift"},
    "faulty_recomputation_leaks": {"ineffective"},
    "faulty_behind_a_fresh_lora": {"wrong_grad"},
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    subjects = [f"{FILE}:{name}" for name in [*HEALTHY, *FAULTY]]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16", "--backward", "outside"]
    return run(tmp_path_factory.mktemp("stress"), *subjects, *flags)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_subject_passes(result, name):
    assert not_passing(result.cases(f":{name}")) == []


@pytest.mark.parametrize(("name", "wanted"), FAULTY.items())
def test_a_faulty_subject_fails_with_exactly_its_kinds(result, name, wanted):
    for case in result.cases(f":{name}"):
        mode = case["mode"]
        if (name, mode["precision"]) == ("faulty_only_in_bf16_by_two_percent", "fp32"):
            assert not_passing([case]) == []
        elif (name, mode["checkpoint"]) == ("faulty_unregistered_weight", "non-reentrant"):
            # Its enable method always sets use_reentrant=True.
            assert kinds(case) == wanted | {"mode_ignored"}, case["reproduce"]
        else:
            assert kinds(case) == wanted, case["reproduce"]


def test_drift_alone_says_that_the_gradients_are_right(result):
    (finding,) = result.case(":faulty_memory_bank", checkpoint="reentrant", precision="fp32")["findings"]
    assert "blocks.0.bank is a deque of 2, and a deque of 1 without" in finding["message"]
    assert "the gradients themselves are right" in finding["message"]


def test_state_that_was_left_out_is_named(result):
    notes = " ".join(
        result.case(":healthy_clock_and_warning", checkpoint="reentrant", precision="fp32")["notes"]
    )
    assert "model.began" in notes and "model.warned" in notes


def test_gradients_that_a_function_returns_are_not_taken_for_accumulations(result):
    assert result.case(":healthy_function_with_parameters", precision="fp32")["notes"] == []


def test_a_note_on_a_pass_shows_in_a_run_of_many_subjects(result):
    note = "checkpointing covers 4 of the 6 repeated blocks"
    assert note in result.stdout
    assert note in (result.folder / "report.md").read_text()
