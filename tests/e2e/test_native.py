"""The LibTorch host: the zoo, plug-ins, GoogleTest, and the installed package."""

import json
import subprocess

import pytest
from harness import (
    FP32,
    ONE_PROCESS,
    PLUGIN,
    ROOT,
    SUBJECTS,
    causes,
    environment,
    gradparity,
    kinds,
    not_passing,
    run,
)

TYPES = ["bart", "gpt2", "llama", "opt", "t5", "vit"]
# Each has a twin of the same name in tests/subjects.
FAULTS = {
    "batchnorm_updated_twice": "state-mutated",
    "flag_never_used": "switch-ignored",
    "flavour_hardcoded": "flavour-ignored",
    "frozen_inputs": "frozen-inputs",
    "gradient_penalty_in_forward": "reentrant-grad",
    "inplace_input_edit": "inplace-edit",
    "keyword_tensor_shared": "hidden-tensor",
    "python_random_in_block": "rng-not-replayed",
    "rng_state_not_preserved": "rng-not-replayed",
    "warmup_counter_second_step": "state-mutated",
}


def test_a_gpu_that_is_not_there_is_refused(tmp_path):
    done = gradparity(
        "run", "native:llama", "--device", "cuda", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 2 and done.stderr.strip().endswith("finds no GPU")


def test_each_model_of_the_zoo_passes_its_default_matrix(tmp_path):
    done = run(tmp_path, "native:all")
    assert [one["subject"] for one in done.report["models"]] == [f"native:{one}" for one in TYPES]
    assert not_passing(done.cases()) == []
    assert len(done.cases()) == 6 * 40
    for case in done.cases():
        assert case["regions"] >= 2 and case["memory"]["checkpointed"] < case["memory"]["control"]


def test_every_other_axis_runs_or_says_that_it_needs_python(tmp_path):
    axes = ["--checkpoint", "offload,selective", "--tuning", "freeze-bottom", "--step", "all"]
    done = run(tmp_path, "native:gpt2", *axes, "--precision", "fp32", "--parallel", "all", "--ranks", "3")
    for case in done.cases():
        mode = case["mode"]
        if mode["checkpoint"] == "selective" or mode["parallel"][:4] in ("fsdp", "zero", "tp"):
            assert case["status"] == "unsupported" and "for Python subjects alone" in case["reason"]
        else:
            assert not_passing([case]) == []


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    python = [SUBJECTS / f"{name}.py" for name in FAULTS]
    return run(tmp_path_factory.mktemp("twins"), PLUGIN, *python, *FP32)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_the_same_kinds_and_cause_as_in_python(twins, name):
    for flavour in ("reentrant", "non-reentrant"):
        ours, theirs = (twins.case(one, checkpoint=flavour) for one in (f":{name}", f"{name}.py"))
        assert (ours["status"], kinds(ours), causes(ours)) == (
            theirs["status"],
            kinds(theirs),
            causes(theirs),
        )
    assert set().union(*map(causes, twins.cases(f":{name}"))) == {FAULTS[name]}


def test_a_finding_names_the_module_and_the_line_of_the_region(twins):
    (finding,) = twins.case(":batchnorm_updated_twice", checkpoint="reentrant")["findings"]
    assert (finding["module"], finding["fact"]["kind"]) == ("blocks.1.norm", "recomputation-differs")
    # An experiment confirms the cause. There is no code to run, so the remedy is advice.
    assert "It goes away with that state restored for the recomputation." in finding["evidence"]
    assert (finding["remedy"]["verified"], finding["remedy"]["code"], finding["script"]) == (
        False,
        None,
        None,
    )
    line = (ROOT / "tests" / "native" / "net.h").read_text().splitlines()[finding["line"] - 1]
    assert finding["file"].endswith("net.h") and "gradparity::checkpoint(" in line


def test_healthy_subjects_pass_and_a_death_costs_only_its_case(twins):
    for name in ("healthy_dropout", "healthy_cast_to_float", "block_used_twice"):
        assert not_passing(twins.cases(f":{name}")) == []
    assert twins.case(":healthy_cast_to_float", checkpoint="reentrant")["cleared"].startswith("vanishes")
    assert [kinds(case) for case in twins.cases(":dies_in_recomputation")] == [{"crash"}, {"crash"}]
    assert {case["status"] for case in twins.cases(":never_checkpoints")} == {"unsupported"}


def test_a_subject_that_arrives_with_checkpointing_on_is_checked_as_configured(twins):
    def only_case(name):
        return twins.case(f":{name}", checkpoint="as-configured")

    assert len(twins.cases(":arrives_on")) == 1 and only_case("arrives_on")["status"] == "pass"
    assert causes(only_case("arrives_on_without_random_state")) == {"rng-not-replayed"}
    assert "disable_checkpointing" in only_case("arrives_on_for_good")["reason"]
    assert only_case("always_homemade")["status"] == "inconclusive"
    assert kinds(only_case("always_homemade_with_dropout")) == {"wrong_grad"}


def test_eval_mode_is_kept_and_all_that_training_keeps_is_compared(twins):
    assert not_passing(twins.cases(":frozen_batchnorm")) == []
    assert [kinds(case) for case in twins.cases(":counter_that_no_step_reads")] == [{"state_drift"}] * 2
    assert kinds(twins.case(":unregistered_weight", checkpoint="reentrant")) == {"missing_grad"}
    assert not_passing(twins.cases(":unregistered_weight", checkpoint="non-reentrant")) == []


def test_a_checkpoint_written_as_a_custom_function_is_judged_and_diagnosed(tmp_path):
    subjects = [f"{PLUGIN}:homemade_forgets_{what}" for what in ("the_generator", "autocast")]
    axes = ["--checkpoint", "reentrant", "--precision", "fp32,bf16", "--backward", "outside"]
    done = run(tmp_path, *subjects, *axes, *ONE_PROCESS)
    assert causes(done.case("the_generator", precision="fp32")) == {"rng-not-replayed"}
    assert causes(done.case("autocast", precision="bf16")) == {"autocast-not-restored"}
    healthy = done.case("autocast", precision="fp32")
    assert (healthy["status"], healthy["regions"]) == ("pass", 3)


def test_the_real_reducer_refuses_a_gradient_that_is_ready_twice(tmp_path):
    subject = f"{PLUGIN}:block_used_twice"
    done = run(tmp_path, subject, "--precision", "fp32", "--tuning", "full", "--parallel", "ddp,ddp-static")
    twice = done.case(checkpoint="reentrant", parallel="ddp")
    assert causes(twice) == {"reduced-twice"} and "ready only once" in twice["findings"][0]["message"]
    assert not_passing([case for case in done.cases() if case is not twice]) == []


def test_lora_reaches_layers_that_are_called_directly(tmp_path):
    subject = f"{PLUGIN}:healthy_dropout"
    done = run(tmp_path, subject, "--precision", "fp32", "--tuning", "lora", "--parallel", "none")
    assert not_passing(done.cases()) == []
    assert [case["grads"]["compared"] for case in done.cases()] == [14, 14]  # A and B of seven layers.


def test_a_real_config_is_shrunk_and_an_option_that_is_not_implemented_is_refused(tmp_path):
    config = json.loads((ROOT / "tests" / "ports" / "config.json").read_text())
    config |= {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 32}
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = run(tmp_path / "out", f"native:{tmp_path}", *FP32)
    assert done.status == 0 and done.model("")["parameters"] < 1_000_000
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_scaling": {"type": "yarn"}}))
    refused = gradparity("run", f"native:{tmp_path}", "--out", tmp_path / "out")
    assert refused.returncode == 2 and 'rope_scaling.type is "yarn"' in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["native:lama"], "did you mean 'llama'"),
        (["native:nowhere/config.json"], "cannot read nowhere/config.json"),
        (["native:llama", "--pretrained"], "need native:DIR"),
        ([f"{PLUGIN}:frozen_input"], "did you mean 'frozen_inputs'"),
        ([ROOT / "build" / "checkpoint" / "libgradparity_checkpoint.so"], "registers no subject"),
        (["text.so"], "cannot load text.so"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, arguments, message):
    (tmp_path / "text.so").write_text("no library")
    done = gradparity("run", *arguments, *FP32, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr.splitlines()[-1]


def program_results(program, folder, *arguments):
    """Each test of a GoogleTest program: its failure's text, or "COMPLETED" or "SKIPPED"."""
    file = folder / "results.json"
    subprocess.run([program, f"--gtest_output=json:{file}", *arguments], capture_output=True, timeout=300)
    return {
        f"{suite['name']}.{test['name']}": test["failures"][0]["failure"]
        if "failures" in test
        else test["result"]
        for suite in json.loads(file.read_text())["testsuites"]
        for test in suite["testsuite"]
    }


def test_googletest_has_a_test_for_each_case_with_the_finding_as_its_failure(tmp_path):
    results = program_results(
        PLUGIN.with_name("failing_program"), tmp_path, "--gtest_filter=-*16*:*lora*:*ddp*"
    )
    mode = "fp32_outside_full_none_single"
    assert "missing_grad (frozen-inputs)" in results[f"frozen_inputs.reentrant_{mode}"]
    assert results[f"frozen_inputs.non_reentrant_{mode}"] == "COMPLETED"
    assert results[f"frozen_inputs.selective_{mode}"] == "SKIPPED"
    assert "never calls gradparity::checkpoint" in results[f"never_checkpoints.reentrant_{mode}"]
    assert results["healthy_dropout.port"] == "COMPLETED"
    assert "cannot be paired with its reference" in results["frozen_inputs.port"]
    assert "did you mean 'fp32'" in results["healthy_dropout.axes"]
    assert "did you mean 'frozen_inputs'" in results[f"frozen_input.offload_{mode}"]


def test_the_example_builds_against_an_installed_copy_and_passes(tmp_path):
    def succeed(*command):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment())
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    example, prefix, build = ROOT / "examples" / "libtorch", tmp_path / "prefix", tmp_path / "build"
    succeed("cmake", "--install", ROOT / "build", "--prefix", prefix, "--component", "libtorch")
    succeed("cmake", "-S", example, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", build, "-j", "1")
    assert list(program_results(build / "tiny_lm_test", tmp_path).values()) == ["COMPLETED"] * 12
    port = [
        prefix / "bin" / "gradparity",
        "port",
        build / "libtiny_lm.so",
        "--against",
        example / "tiny_lm.py",
    ]
    assert "41 cases: 41 pass" in succeed(*port, "--rename", "blocks=layers", "--out", tmp_path / "out")
