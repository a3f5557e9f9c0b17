"""Distributed wrappers, ranks that fail, DeepSpeed configs and torchrun, on the real libraries."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import scripts
from harness import EXECUTABLE, ROOT, Run, causes, environment, gradparity, kinds, not_passing, run

SUBJECTS = ROOT / "tests" / "ranks" / "subjects.py"
CONFIG = ROOT / "tests" / "ranks" / "zero2.json"
DROPS_AUTOCAST = ROOT / "tests" / "subjects" / "custom_checkpoint_drops_autocast.py"
PLAIN = {"precision": "fp32", "tuning": "full", "checkpoint": "non-reentrant"}
BOTH = "reentrant,non-reentrant"
MARK = uuid.uuid4().hex


def entry(subject, **more):
    return {**PLAIN, "subject": subject if ":" in subject else f"{SUBJECTS}:{subject}", **more}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    suite = [
        entry("hf:llama", parallel="all"),
        entry("hf:llama", parallel="zero3", precision="fp16", backward="outside"),
        entry(
            str(DROPS_AUTOCAST) + ":build",
            parallel="zero3",
            precision="bf16",
            backward="outside",
            checkpoint="reentrant",
        ),
        entry("hf:bart", parallel="ddp,fsdp2,zero2", ranks=3),
        entry("hf:t5", parallel="ddp-static,zero1"),
        entry("healthy", parallel="ddp,fsdp2,zero3", step="accumulate,two-forwards", ranks=3),
        entry("healthy", parallel="ddp,ddp-find-unused", checkpoint=BOTH),
        entry("repeated_block", parallel="none,ddp,ddp-static", checkpoint=BOTH),
        entry("spare_head", parallel="ddp,ddp-find-unused,zero2"),
        entry("dies", parallel="none,ddp", checkpoint=BOTH),
        entry("raises", parallel="none,ddp", checkpoint=BOTH),
        entry("hangs", parallel="none,ddp", checkpoint=BOTH, timeout=10),
        {"subject": f"{SUBJECTS}:configured", "tuning": "full", "deepspeed-config": str(CONFIG)},
        {"subject": f"{SUBJECTS}:typed_by_input", "tuning": "full", "deepspeed-config": str(CONFIG)},
    ]
    (folder / "suite.json").write_text(json.dumps(suite))
    return run(folder / "out", folder / "suite.json", "--jobs", 1, cwd=folder, env={"RANKS_TEST": MARK})


@pytest.mark.parametrize("subject", ["hf:llama", "hf:bart", "hf:t5"])
def test_non_reentrant_raises_no_alarm_in_any_wrapper(result, subject):
    assert not_passing(result.cases(subject)) == []
    assert all(case["grads"]["compared"] > 10 for case in result.cases(subject))
    assert [note for case in result.cases(subject) for note in case["notes"] if "24 steps" in note] == []


def test_a_change_of_type_in_the_model_is_still_seen_among_zero3s_own_operators(result):
    assert causes(result.case("drops_autocast.py:build")) == {"autocast-not-restored"}


@pytest.mark.parametrize("step", ["accumulate", "two-forwards"])
def test_steps_of_two_batches_raise_no_alarm(result, step):
    assert not_passing(result.cases("healthy", step=step)) == []


def test_a_block_in_two_regions_is_reduced_twice(result):
    (finding,) = result.case("repeated_block", parallel="ddp", checkpoint="reentrant")["findings"]
    assert (finding["kind"], finding["cause"]) == ("crash", "reduced-twice")
    assert "blocks.0." in finding["evidence"][0] and "2 times" in finding["evidence"][0]
    assert finding["remedy"]["verified"]
    assert not_passing(result.cases("repeated_block", checkpoint="non-reentrant")) == []
    assert not_passing(result.cases("repeated_block", parallel="ddp-static")) == []


@pytest.mark.parametrize(("subject", "parallel"), [("repeated_block", "ddp"), ("healthy", "ddp-find-unused")])
def test_a_script_starts_ranks_of_its_own_where_the_fault_needs_them(result, subject, parallel):
    script = (
        result.folder
        / result.case(subject, parallel=parallel, checkpoint="reentrant")["findings"][0]["script"]
    )
    (status, output), (fixed, _) = scripts.run_all([(script, []), (script, ["--fix"])])
    assert (status, fixed) == (1, 0) and "ready" in output


def test_the_peak_leaves_out_what_the_wrapper_allocates_for_itself(result):
    peaks = {
        case["memory"]["control_peak"]
        for case in result.cases("repeated_block", checkpoint="non-reentrant")
        if case["mode"]["parallel"] != "ddp-static"
    }
    assert len(peaks) == 1


def test_one_process_warns_of_what_would_be_reduced_twice(result):
    def warned(checkpoint):
        case = result.case("repeated_block", parallel="none", checkpoint=checkpoint)
        assert case["status"] == "pass"
        return any("reduced-twice" in note for note in case["notes"])

    assert warned("reentrant") and not warned("non-reentrant")


def test_the_search_for_unused_parameters_misses_reentrant_regions(result):
    case = result.case("healthy", parallel="ddp-find-unused", checkpoint="reentrant")
    assert causes(case) == {"unused-search"}
    assert case["findings"][0]["remedy"]["verified"]
    assert result.case("healthy", parallel="ddp-find-unused", checkpoint="non-reentrant")["status"] == "pass"
    assert result.case("healthy", parallel="ddp", checkpoint="reentrant")["status"] == "pass"


def test_an_unused_parameter_is_no_fault_of_checkpointing(result):
    assert result.case("spare_head", parallel="ddp")["status"] == "unsupported"
    for parallel in ("ddp-find-unused", "zero2"):
        case = result.case("spare_head", parallel=parallel)
        assert (case["status"], case["grads"]["unused"]) == ("pass", 2)


def assert_rank_1_is_named(result, subject):
    failed = result.case(subject, parallel="ddp", checkpoint="reentrant")
    assert kinds(failed) == {"crash"}
    assert f"{subject} on rank 1 in the backward of step 1" in failed["findings"][0]["message"]
    others = [case for case in result.cases(subject) if case is not failed]
    assert others and not_passing(others) == []


@pytest.mark.parametrize("subject", ["dies", "raises", "hangs"])
def test_a_rank_that_fails_in_backward_is_named_and_costs_one_case(result, subject):
    assert_rank_1_is_named(result, subject)


def test_no_process_is_left_behind(result):
    def marked(process):
        try:
            return MARK.encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    assert result.status == 1
    assert [process.name for process in Path("/proc").glob("[0-9]*") if marked(process)] == []


def test_a_deepspeed_config_chooses_the_modes_and_says_what_it_could_not_have(result):
    cases = result.cases("configured", parallel="zero2", precision="bf16")
    assert cases == result.cases("configured")
    assert not_passing(cases) == []
    notes = " ".join(result.case("configured", checkpoint="deepspeed-offload")["notes"])
    for words in ("offload_optimizer", "overlap_comm", "reduce_bucket_size", "cast to bf16", "tensorboard"):
        assert words in notes
    assert not (result.folder.parent / "logs").exists()


def test_autocast_is_not_blamed_where_the_config_casts_the_weights(result):
    (finding,) = result.case("typed_by_input", checkpoint="deepspeed-offload")["findings"]
    assert (finding["kind"], finding["cause"]) == ("crash", "inplace-edit")
    assert finding["remedy"]["verified"]
    assert "autocast" not in json.dumps(finding)


def test_what_a_wrapper_allocates_for_itself_is_not_counted_as_held(result):
    alone, wrapped = (
        result.case("repeated_block", parallel=parallel, checkpoint="non-reentrant")
        for parallel in ("none", "ddp")
    )
    assert wrapped["memory"] == alone["memory"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"zero_optimization": {"stage": 4}}', "zero_optimization.stage"),
        ('{"zero_optimization": {"stage": 2', "ds.json"),
        ('{"zero_optimisation": {"stage": 2}}', "neither zero_optimization"),
        ('{"zero_optimization": {"stage": 0}}', "no case would use"),
        ('{"zero_optimization": {"stage": 2, "overlap_com": true}}', "overlap_com"),
    ],
)
def test_a_bad_deepspeed_config_is_refused_before_anything_runs(tmp_path, text, words):
    (tmp_path / "ds.json").write_text(text)
    done = gradparity("run", f"{SUBJECTS}:healthy", "--deepspeed-config", "ds.json", cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr, done.stderr
    assert not (tmp_path / "gradparity-report").exists()


def test_under_torchrun_it_joins_that_group(tmp_path):
    suite = [
        entry("own_ranks", parallel="none,ddp,fsdp2"),
        entry("repeated_block", parallel="ddp", checkpoint="reentrant"),
        entry("dies", parallel="ddp", checkpoint=BOTH),
        entry("hangs", parallel="ddp", checkpoint=BOTH, timeout=10),
    ]
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--no-python"]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *rendezvous, EXECUTABLE, "run", "suite.json", "--out", "out"],
        cwd=tmp_path,
        env=environment(GLOO_SOCKET_IFNAME="lo"),
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 1 and done.stdout.count("Report: ") == 1, done.stderr
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    joined = Run(done.returncode, done.stdout, done.stderr, tmp_path / "out", report)
    assert not_passing(joined.cases("own_ranks")) == []
    assert "[rank 1]\nbuilt by torchrun's rank 1" in joined.case("own_ranks", parallel="ddp")["output"]
    assert causes(joined.case("repeated_block")) == {"reduced-twice"}
    assert_rank_1_is_named(joined, "dies")
    assert_rank_1_is_named(joined, "hangs")
