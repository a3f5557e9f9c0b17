"""The subjects with known answers: kinds for five seeds, then causes, places and remedies."""

import json
import os

import pytest
import scripts
from harness import ONE_PROCESS, SUBJECTS, causes, kinds, not_passing, run

EXPECTED = json.loads((SUBJECTS / "expected.json").read_text())
FAULTY = [name for name, answer in EXPECTED.items() if answer["fails"]]
CAUSES = {
    "adapter_switch_restored": "context-lost",
    "batchnorm_updated_twice": "state-mutated",
    "custom_checkpoint_drops_autocast": "autocast-not-restored",
    "delayed_scale_overwritten": "state-mutated",
    "flag_never_used": "switch-ignored",
    "flavour_hardcoded": "flavour-ignored",
    "frozen_inputs": "frozen-inputs",
    "function_stashes_on_ctx": "activations-retained",
    "gradient_penalty_in_forward": "reentrant-grad",
    "inplace_input_edit": "inplace-edit",
    "keyword_tensor_shared": "hidden-tensor",
    "kv_cache_appended_twice": "state-mutated",
    "late_binding_closure": "late-binding",
    "python_random_in_block": "rng-not-replayed",
    "rng_state_not_preserved": "rng-not-replayed",
    "rrelu_stopped_early": "early-stop",
    "swapped_weights_tiny_loss": "context-lost",
    "warmup_counter_second_step": "state-mutated",
}
SEEDS = range(5)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    subjects = [SUBJECTS / f"{name}.py" for name in EXPECTED]
    subjects += [f"{SUBJECTS / name}.py:build_fixed" for name in FAULTY]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16"]
    return [run(tmp_path_factory.mktemp("seed"), *subjects, *flags, "--seed", seed) for seed in SEEDS]


def failures(result, name):
    failed = [case for case in result.cases(f"/{name}.py") if case["status"] == "fail"]
    assert failed and all(case["findings"] for case in failed), name
    return failed


def known_kinds(name, case):
    mode = {axis: case["mode"][axis] for axis in ("checkpoint", "precision", "backward")}
    return {failure["kind"] for failure in EXPECTED[name]["fails"] if mode.items() <= failure.items()}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case_has_the_known_verdict_and_kinds_for_every_seed(runs, name):
    for result in runs:
        for case in result.cases(f"/{name}.py"):
            wanted = known_kinds(name, case)
            assert case["status"] == ("fail" if wanted else "pass"), case["reproduce"]
            found = kinds(case)
            if case["mode"]["precision"] == "bf16" and EXPECTED[name].get("bf16_loss_depends_on_seed"):
                # The second step's loss is so little off that, for some seeds, it rounds to the same bf16.
                found -= {"wrong_loss"}
            assert found == wanted, case["reproduce"]


@pytest.mark.parametrize("name", FAULTY)
def test_the_twin_with_the_remedy_passes_for_every_seed(runs, name):
    assert [not_passing(result.cases(f"/{name}.py:build_fixed")) for result in runs] == [[]] * len(SEEDS)


@pytest.mark.parametrize("name", FAULTY)
def test_the_cause_and_the_module_are_right(runs, name):
    for result in runs:
        for case in failures(result, name):
            assert causes(case) == {CAUSES[name]}, case["reproduce"]
            assert {finding["module"] for finding in case["findings"]} == {EXPECTED[name]["culprit"]}


# Its known line is the `with` that allows the early stop; the finding names the region's call.
@pytest.mark.parametrize("name", [name for name in FAULTY if name != "rrelu_stopped_early"])
def test_the_line_is_right_to_within_one_and_its_text_is_shown(runs, name):
    path = SUBJECTS / f"{name}.py"
    for case in failures(runs[0], name):
        for finding in case["findings"]:
            assert finding["file"] == os.path.relpath(path)
            assert abs(finding["line"] - EXPECTED[name]["line"]) <= 1
            assert finding["source"] == path.read_text().splitlines()[finding["line"] - 1]
            assert finding["source"].strip() in runs[0].stdout


@pytest.mark.parametrize("name", FAULTY)
def test_a_remedy_is_verified_only_if_it_was_tried(runs, name):
    # No intervention can move a tensor off a ctx, so that remedy stays advice.
    tried = name != "function_stashes_on_ctx"
    for case in failures(runs[0], name):
        assert {finding["remedy"]["verified"] for finding in case["findings"]} == {tried}


def test_plain_pytorch_confirms_each_failure_and_each_verified_remedy(runs):
    problems, count = scripts.unconfirmed(runs[0].folder)
    assert (problems, count >= 2 * len(FAULTY) - 1) == ([], True)


def test_unused_parameters_are_counted_and_are_no_failure(runs):
    for case in runs[0].cases("healthy_unused_head.py"):
        assert case["grads"]["unused"] > 0
        assert case["grads"]["missing"] == 0


def test_a_pass_gives_its_memory_its_regions_and_the_test_that_cleared_it(runs):
    case = runs[0].case("frozen_inputs.py:build_fixed", checkpoint="non-reentrant", precision="fp32")
    assert case["regions"] == 3
    # Two GELU inputs (the first needs no gradient) and three LoRA results go; three random states come.
    freed, added = 4 * 8 * 12 * (2 * 64 + 3 * 2), 3 * 5056
    assert case["memory"]["control"] - case["memory"]["checkpointed"] == freed - added
    assert case["cleared"] == "equal bits"


def test_blocks_that_no_region_covers_are_named(runs):
    case = runs[0].case("flag_never_used.py", checkpoint="reentrant", precision="fp32")
    assert case["uncovered"] == ["stack.blocks.0", "stack.blocks.1", "stack.blocks.2"]


def test_a_failed_run_exits_with_1_and_writes_every_format(runs):
    assert runs[0].status == 1
    assert {
        "report.json",
        "junit.xml",
        "report.md",
        "index.html",
        "models",
        "scripts",
        "dependencies.jsonl",
    } == {path.name for path in runs[0].folder.iterdir()}
