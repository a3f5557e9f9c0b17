"""The checks that need a GPU. ./dev gpu runs them."""

import json

import pytest
import torch
from harness import ONE_PROCESS, PLUGIN, SUBJECTS, causes, kinds, not_passing, run

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU")
EXPECTED = json.loads((SUBJECTS / "expected.json").read_text())
# These name the CPU in their code, or show a fault of its kernels.
ON_CPU_ALONE = {"custom_checkpoint_drops_autocast", "function_stashes_on_ctx", "rrelu_stopped_early"}
NAMES = sorted(EXPECTED.keys() - ON_CPU_ALONE)
CUDA = ["--device", "cuda", "--jobs", "4"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    subjects = [SUBJECTS / f"{name}.py" for name in NAMES]
    subjects += [f"{SUBJECTS / 'more' / 'faults.py'}:KeptForLogging{twin}" for twin in ("", "Mended")]
    return run(tmp_path_factory.mktemp("cuda"), *subjects, *CUDA, *ONE_PROCESS, "--precision", "fp32")


@pytest.mark.parametrize("name", NAMES)
def test_each_subject_has_the_verdict_that_it_has_on_a_cpu(result, name):
    for case in result.cases(f"/{name}.py"):
        mode = {axis: case["mode"][axis] for axis in ("checkpoint", "precision")}
        wanted = {one["kind"] for one in EXPECTED[name]["fails"] if mode.items() <= one.items()}
        assert case["status"] == ("fail" if wanted else "pass"), case["reproduce"]
        assert wanted <= kinds(case)


def test_memory_is_counted_on_the_device(result):
    assert [kinds(case) for case in result.cases(":KeptForLogging")] == [{"ineffective"}] * 2
    for case in result.cases(":KeptForLoggingMended"):
        assert case["memory"]["checkpointed"] < case["memory"]["control"] / 2


def test_real_models_raise_no_false_alarm_in_any_precision(tmp_path):
    pytest.importorskip("transformers")
    assert not_passing(run(tmp_path, "hf:llama", "hf:t5", "hf:bart", *CUDA, *ONE_PROCESS).cases()) == []


@pytest.mark.skipif(not PLUGIN.exists(), reason="built without GRADPARITY_LIBTORCH")
def test_the_libtorch_host_gives_the_verdicts_that_it_gives_on_a_cpu(tmp_path):
    faulty = [f"{PLUGIN}:{name}" for name in ("frozen_inputs", "rng_state_not_preserved")]
    done = run(tmp_path, "native:all", *faulty, *CUDA)
    assert not_passing([case for name in ("llama", "t5", "vit") for case in done.cases(f":{name}")]) == []
    assert all(causes(case) == {"rng-not-replayed"} for case in done.cases(":rng_state_not_preserved"))
    assert {"frozen-inputs"} in [causes(case) for case in done.cases(":frozen_inputs")]
