"""The checkpoint variants beyond torch's own two."""

import json

import pytest
import scripts
from harness import ROOT, causes, not_passing, run

SUBJECTS = ROOT / "tests" / "ranks" / "subjects.py"
CUSTOM = "custom_checkpoint_drops_autocast.py"
STASHES = "function_stashes_on_ctx.py"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    suite = [
        {"subject": f"{SUBJECTS}:healthy", "checkpoint": "all"},
        {"subject": f"{SUBJECTS}:healthy", "checkpoint": "selective,deepspeed", "precision": "bf16"},
        {"subject": "gradparity.sample:build", "checkpoint": "selective"},
        {"subject": str(SUBJECTS.parents[1] / "subjects" / STASHES), "checkpoint": "selective"},
        {"subject": f"{SUBJECTS}:with_memory", "checkpoint": "deepspeed,deepspeed-offload"},
        {"subject": f"{SUBJECTS}:own_deepspeed", "checkpoint": "reentrant,deepspeed-offload"},
        {"subject": str(SUBJECTS.parents[1] / "subjects" / CUSTOM), "checkpoint": "deepspeed"},
    ]
    (folder / "suite.json").write_text(json.dumps(suite))
    axes = ["--precision", "fp32", "--backward", "outside", "--tuning", "full", "--parallel", "none"]
    return run(folder / "out", folder / "suite.json", *axes, "--jobs", 1)


@pytest.mark.parametrize("variant", ["selective", "offload", "deepspeed", "deepspeed-offload"])
def test_a_healthy_model_passes(result, variant):
    case = result.case("healthy", checkpoint=variant, precision="fp32")
    assert not_passing([case]) == []
    assert case["regions"] == 3


def test_selective_checkpointing_passes_under_autocast(result):
    assert not_passing(result.cases("healthy", checkpoint="selective", precision="bf16")) == []


def test_what_the_selective_policy_keeps_is_no_fault_and_what_the_model_keeps_is(result):
    assert not_passing(result.cases("sample:build")) == []
    assert causes(result.case(STASHES)) == {"activations-retained"}


@pytest.mark.parametrize(("variant", "device"), [("xla", "xla"), ("bmtrain", "cuda")])
def test_a_variant_names_the_device_that_it_needs(result, variant, device):
    case = result.case("healthy", checkpoint=variant)
    assert case["status"] == "unsupported" and f"--device {device}" in case["reason"]


def test_the_shim_is_recorded_where_it_acts(result):
    def shims(variant):
        return sum(
            "shim" in note for note in result.case("healthy", checkpoint=variant, precision="fp32")["notes"]
        )

    assert [shims("reentrant"), shims("deepspeed"), shims("deepspeed-offload")] == [0, 0, 1]


def test_a_model_that_calls_deepspeed_itself_is_not_blamed_for_the_cpu(result):
    assert not_passing(result.cases("own_deepspeed")) == []
    assert any(
        "cloned" in note for note in result.case("own_deepspeed", checkpoint="deepspeed-offload")["notes"]
    )


def test_a_variant_that_never_ran_does_not_pass(result):
    case = result.case(CUSTOM)
    assert case["status"] == "unsupported" and "a checkpoint of its own" in case["reason"]


def test_deepspeed_does_not_restore_autocast(result):
    assert causes(result.case("healthy", checkpoint="deepspeed", precision="bf16")) == {
        "autocast-not-restored"
    }


def test_offload_empties_an_input_that_the_model_uses_again(result):
    assert not_passing(result.cases("with_memory", checkpoint="deepspeed")) == []
    (finding,) = result.case("with_memory", checkpoint="deepspeed-offload")["findings"]
    assert finding["cause"] == "inplace-edit" and finding["remedy"]["verified"]
    assert "DeepSpeed empties" in finding["evidence"][0]


def test_plain_pytorch_confirms_the_failures_of_these_variants(result):
    problems, count = scripts.unconfirmed(result.folder)
    assert (problems, count >= 4) == ([], True)
