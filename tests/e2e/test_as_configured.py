"""A model is checked as its user set it up."""

import json

import pytest
from harness import SUBJECTS, causes, gradparity, kinds, not_passing, run

FILE = SUBJECTS / "more" / "configured.py"
DEFAULTS = [
    "every_other_layer",
    "wrapped",
    "wrapped_with_its_cache_on",
    "pretrained_with_adapters",
    "no_choice_of_flavour",
    "checkpointed_loss_and_a_broken_switch",
    "always_recomputed_from_a_hook",
    "always_recomputed_wrongly",
]
# A recomputation with a new dropout mask also advances the generator, which changes the next step's loss.
DROPOUT_NOT_REPLAYED = {"wrong_grad", "wrong_loss", "state_drift"}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    asked = {"tuning": "full", "checkpoint": "reentrant,non-reentrant"}
    suite = [f"{FILE}:{name}" for name in DEFAULTS] + [
        {"subject": f"{FILE}:without_random_state", **asked},
        {"subject": f"{FILE}:transposed_input_with_dropout", **asked, "checkpoint": "non-reentrant,offload"},
        {"subject": f"{FILE}:forty_batches", **asked, "checkpoint": "as-configured,non-reentrant"},
    ]
    (folder / "suite.json").write_text(json.dumps(suite))
    return run(
        folder / "out", folder / "suite.json", "--parallel", "none", "--precision", "fp32", "--shard", "1/1"
    )


def modes(result, name):
    return [(case["mode"]["checkpoint"], case["mode"]["tuning"]) for case in result.cases(f":{name}")]


def test_a_model_with_checkpointing_on_keeps_its_options_and_gets_nothing_on_top(result):
    for name, regions in (("every_other_layer", 2), ("wrapped", 4)):
        assert modes(result, name) == [("as-configured", "full"), ("as-configured", "lora")]
        assert not_passing(result.cases(f":{name}")) == []
        case = result.case(f":{name}", tuning="full")
        assert (case["regions"], case["flavours"]) == (regions, ["non-reentrant"])


def test_a_wrapper_that_leaves_the_cache_on_fails(result):
    assert kinds(result.case(":wrapped_with_its_cache_on", tuning="full")) == {"crash"}


def test_a_variant_changes_use_reentrant_alone(result):
    for case in result.cases(":without_random_state"):
        assert case["flavours"] == [case["mode"]["checkpoint"]]
        assert kinds(case) == DROPOUT_NOT_REPLAYED
        assert causes(case) == {"rng-not-replayed"}


def test_a_pretrained_model_with_adapters_is_trained_and_gets_no_more_adapters(result):
    assert modes(result, "pretrained_with_adapters") == [("reentrant", "full"), ("non-reentrant", "full")]
    assert not_passing(result.cases(":pretrained_with_adapters")) == []


def test_a_switch_with_no_choice_of_variant_ignores_no_mode(result):
    assert (
        result.case(":no_choice_of_flavour", checkpoint="reentrant", tuning="full")["status"] == "unsupported"
    )
    assert not_passing(result.cases(":no_choice_of_flavour", checkpoint="non-reentrant")) == []


def test_a_checkpointed_loss_does_not_hide_the_switch(result):
    name = ":checkpointed_loss_and_a_broken_switch"
    assert not_passing(result.cases(name, checkpoint="as-configured")) == []
    assert kinds(result.case(name, checkpoint="non-reentrant", tuning="full")) == DROPOUT_NOT_REPLAYED


def test_with_no_clean_control_nothing_passes_and_a_wrong_recomputation_fails(result):
    case = result.case(":always_recomputed_from_a_hook", checkpoint="as-configured", tuning="full")
    assert case["status"] == "inconclusive" and "no baseline without checkpointing" in case["reason"]
    (finding,) = result.case(":always_recomputed_wrongly", checkpoint="as-configured", tuning="full")[
        "findings"
    ]
    assert "the recomputation differs from its forward" in finding["message"]


def test_offload_really_copies_on_a_cpu(result):
    assert not_passing(result.cases(":transposed_input_with_dropout", checkpoint="non-reentrant")) == []
    case = result.case(":transposed_input_with_dropout", checkpoint="offload")
    assert (case["status"], kinds(case)) == ("fail", {"crash"})


def test_the_limit_on_batches_is_named(result):
    case = result.case(":forty_batches", checkpoint="non-reentrant")
    assert case["status"] == "pass" and "only the first 32 of the subject's batches" in case["notes"][0]


def test_a_model_with_checkpointing_off_has_no_as_configured_case(result):
    assert (
        "arrives with checkpointing off"
        in result.case(":forty_batches", checkpoint="as-configured")["reason"]
    )


def test_a_shard_whose_defaults_changed_still_merges(result, tmp_path):
    assert gradparity("merge", result.folder, "--out", tmp_path).returncode == 1
