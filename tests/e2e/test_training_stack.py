"""FSDP1, tensor parallel, bf16 weights, QLoRA, and subjects with ranks of their own."""

import json

import pytest
import scripts
from harness import SUBJECTS, causes, kinds, not_passing, run

MODES = [
    {"parallel": "fsdp1,tp"},
    {"precision": "bf16-true", "parallel": "none,fsdp1,fsdp2,zero2"},
    {"tuning": "qlora"},
]
PLAIN = ["--checkpoint", "non-reentrant", "--precision", "fp32", "--tuning", "full", "--parallel", "none"]
OWN = SUBJECTS / "more" / "own_sharding.py"
WRAPPERS = ["ddp", "fsdp1", "fsdp2", "tp"]


def run_suite(folder, entries):
    (folder / "suite.json").write_text(json.dumps(entries))
    return run(folder / "out", folder / "suite.json", *PLAIN)


def test_real_models_pass_in_each_mode(tmp_path):
    modes = [
        {"parallel": "fsdp1,tp", "tuning": "full,lora"},
        {"precision": "bf16-true", "tuning": "full,qlora"},
    ]
    result = run_suite(
        tmp_path,
        [{"subject": f"hf:{name}", **mode} for name in ("llama", "t5", "vit", "mixtral") for mode in modes],
    )
    assert len(result.cases()) == 24 and not_passing(result.cases()) == []
    for model in result.report["models"]:
        held = {
            case["mode"]["parallel"]: case["memory"]["control"]
            for case in result.cases(model["subject"], tuning="lora")
        }
        assert held["tp"] < held["fsdp1"]  # Each rank has only its part of the wide activations.


def test_a_fault_of_one_in_ten_thousand_is_found_in_each_mode_and_by_its_script(tmp_path):
    file = SUBJECTS / "more" / "small_fault.py"
    result = run_suite(
        tmp_path, [{"subject": f"{file}{name}", **mode} for name in ("", ":build_fixed") for mode in MODES]
    )
    assert not_passing(result.cases(":build_fixed")) == []
    assert [kinds(case) for case in result.cases("small_fault.py")] == [{"wrong_grad"}] * 7
    assert scripts.unconfirmed(result.folder)[0] == []


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    names = [*WRAPPERS, *(f"noisy_{name}" for name in WRAPPERS), "ddp_with_a_block_twice", "group_of_three"]
    return run(tmp_path_factory.mktemp("own"), *(f"{OWN}:{name}" for name in names), "--precision", "fp32")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_subject_that_shards_itself_is_checked_as_it_is(own, wrapper):
    (case,) = own.cases(f":{wrapper}")
    assert (case["status"], case["mode"]["checkpoint"], case["mode"]["parallel"]) == (
        "pass",
        "as-configured",
        "none",
    )
    assert causes(own.case(f":noisy_{wrapper}")) == {"rng-not-replayed"}


def test_its_own_ddp_gets_the_causes_of_a_wrapper(own):
    assert causes(own.case(":ddp_with_a_block_twice")) == {"reduced-twice"}


def test_its_scripts_start_ranks_too(own):
    assert scripts.unconfirmed(own.folder) == ([], 10)


def test_a_group_of_another_size_names_the_flag(own):
    assert all("pass --ranks 3" in case["reason"] for case in own.cases(":group_of_three"))


def test_only_the_flat_parameter_of_fsdp1_is_left_out_of_the_state(tmp_path):
    result = run_suite(
        tmp_path,
        [
            {"subject": f"{OWN}:counts_on_its_weight", "parallel": "none,tp"},
            {"subject": f"{OWN}:keeps_a_view_of_a_weight", "checkpoint": "reentrant"},
        ],
    )
    assert [kinds(case) for case in result.cases()] == [{"state_drift"}] * 3
