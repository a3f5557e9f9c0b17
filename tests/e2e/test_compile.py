"""Subjects and commands under torch.compile. All but one test use the aot_eager backend, which is quick."""

import subprocess
import sys

import pytest
import scripts
from commands import assert_passes, execute, project
from harness import FP32, SUBJECTS, causes, environment, gradparity, kinds, not_passing, run

FILE = SUBJECTS / "more" / "compiled.py"
AOT_EAGER = ["--compile-backend", "aot_eager"]
NON_REENTRANT = [*FP32, "--checkpoint", "non-reentrant"]


def test_real_models_pass_and_free_memory_by_blocks_and_whole(tmp_path):
    result = run(tmp_path, "hf:llama", "hf:vit", *NON_REENTRANT, "--compile", "blocks,whole", *AOT_EAGER)
    assert not_passing(result.cases()) == []
    for case in result.cases():
        assert case["memory"]["checkpointed"] < case["memory"]["control"] * 0.6
        assert (case["regions"], case["uncovered"], case["unreached"]) == (2, [], [])
        assert case["reproduce"].endswith(f"--compile {case['mode']['compile']} --compile-backend aot_eager")
    assert "  whole    pass" in result.stdout


def test_a_checkpoint_that_dynamo_cannot_trace_is_noted(tmp_path):
    result = run(tmp_path, f"{FILE}:with_break_in_region", *FP32, "--compile", "blocks", *AOT_EAGER)
    assert result.case()["status"] == "pass"
    assert any("made no graph with checkpointing on" in note for note in result.case()["notes"])


def test_it_works_with_ddp_and_fsdp2(tmp_path):
    flags = [
        "--parallel",
        "ddp,fsdp2",
        "--precision",
        "fp32",
        "--tuning",
        "full",
        "--checkpoint",
        "non-reentrant",
    ]
    subject = f"{SUBJECTS / 'more' / 'small_fault.py'}:build_fixed"
    assert not_passing(run(tmp_path, subject, *flags, "--compile", "blocks,whole", *AOT_EAGER).cases()) == []


@pytest.mark.parametrize("name", ["whole_graph", "with_graph_break"])
def test_the_graphs_are_those_of_plain_pytorch_and_the_control_has_no_region(tmp_path, name):
    plain, ours = tmp_path / "plain.txt", tmp_path / "ours.txt"
    step = f"from more.compiled import {name} as build; model, inputs = build(); model(*inputs).backward()"
    subprocess.run(
        [sys.executable, "-Bc", step], cwd=SUBJECTS, env=environment(GRAPH_LOG=str(plain)), check=True
    )
    result = run(tmp_path / "out", f"{FILE}:{name}", *FP32, env={"GRAPH_LOG": str(ours)})
    assert (result.case()["status"], result.case()["mode"]["checkpoint"]) == ("pass", "as-configured")
    wanted, seen = plain.read_text().splitlines(), ours.read_text().splitlines()
    control, checkpointed = seen[: len(wanted)], seen[len(wanted) :]
    assert checkpointed == wanted
    assert "checkpoint" in wanted[-1] and "checkpoint" not in "".join(control)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    subjects = [f"{FILE}:{name}" for name in ("two_lengths", "miscompiled", "with_budget")]
    return run(tmp_path_factory.mktemp("own"), *subjects, *NON_REENTRANT)


@pytest.fixture(scope="module")
def by_axis(tmp_path_factory):
    subjects = [f"{FILE}:noisy", SUBJECTS / "more" / "small_fault.py", f"{FILE}:two_lengths"]
    return run(
        tmp_path_factory.mktemp("axis"), *subjects, *NON_REENTRANT, "--compile", "blocks,whole", *AOT_EAGER
    )


def test_a_memory_budget_counts_as_checkpointing(own):
    assert own.case(":with_budget")["status"] == "pass"


def test_a_fault_of_the_compiler_gets_a_cause_that_names_its_part(own):
    for name, cause, kind, sentence in [
        ("two_lengths", "recompiled", "crash", "It shows with the aot_eager backend, and not in eager mode."),
        ("miscompiled", "compiled-only", "wrong_grad", "It shows neither in eager mode nor with"),
    ]:
        (finding,) = own.case(f":{name}")["findings"]
        assert (finding["cause"], finding["kind"], finding["remedy"]["verified"]) == (cause, kind, True)
        assert sentence in " ".join(finding["evidence"])


def test_a_fault_that_eager_mode_shows_is_diagnosed_there(by_axis):
    for case in by_axis.cases(":noisy"):
        assert causes(case) == {"rng-not-replayed"}
        assert "random.uniform" in case["findings"][0]["source"]
        assert (
            "It also shows in eager mode and with the aot_eager backend."
            in case["findings"][0]["evidence"][0]
        )


def test_a_fault_of_one_in_ten_thousand_is_found(by_axis):
    assert [kinds(case) for case in by_axis.cases("small_fault.py")] == [{"wrong_grad"}] * 2


def test_a_subject_that_compiles_itself_is_not_compiled_twice(by_axis):
    assert {case["status"] for case in by_axis.cases(":two_lengths")} == {"unsupported"}


def test_plain_pytorch_confirms_each_failure_and_each_verified_remedy(own, by_axis):
    assert scripts.unconfirmed(own.folder, by_axis.folder)[0] == []


def test_a_slow_compiler_is_no_fault_of_the_model(tmp_path):
    case = run(tmp_path, f"{FILE}:slow_to_compile", *FP32, "--timeout", "15").case()
    assert case["status"] == "error" and "was still being compiled" in case["reason"]


def test_other_dropout_masks_under_inductor_are_no_fault(tmp_path):
    case = run(tmp_path, f"{FILE}:with_dropout", *NON_REENTRANT, "--compile", "whole").case()
    assert case["status"] == "pass"
    assert "so both drew those of eager mode" in " ".join(case["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--compile", "whole", "--compile-backend", "inducter"], "has no 'inducter'"),
        (AOT_EAGER, "no case would use"),
    ],
)
def test_a_backend_that_cannot_be_used_is_refused(tmp_path, flags, message):
    done = gradparity("run", FILE, *flags, "--out", tmp_path)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    "compiling",
    [
        "model = torch.compile(model, backend='aot_eager', fullgraph=True)",
        "model.forward = torch.compile(model.forward, backend='aot_eager')\n"
        "optimizer.step = torch.compile(optimizer.step, backend='aot_eager')",
    ],
)
def test_a_command_is_checked_compiled(tmp_path, compiling):
    result = execute(project(tmp_path, f"{compiling}\ntrain()"), "python", "train.py")
    assert_passes(result)
    assert "regions lie inside compiled graphs" in " ".join(result.case()["notes"])


def test_a_compiled_commands_fault_gets_its_cause(tmp_path):
    script = "for block in model.blocks:\n    block.compile(backend='aot_eager')\ntrain()"
    result = execute(project(tmp_path, script), "python", "train.py", env={"FAULT": "rng"})
    assert (result.status, causes(result.case())) == (1, {"rng-not-replayed"})
