"""The subjects with known answers give the same ones on the device, and real models raise no alarm."""

import pytest
from harness import ONE_PROCESS, PLUGIN, SUBJECTS, causes, kinds, not_passing, run
from test_planted import HEALTHY, IN_ONE_TENSOR
from test_subjects import CAUSES, EXPECTED, known_kinds

# These name the CPU in their code, or show a fault of its kernels.
ON_CPU_ALONE = {"custom_checkpoint_drops_autocast", "function_stashes_on_ctx", "rrelu_stopped_early"}
NAMES = sorted(EXPECTED.keys() - ON_CPU_ALONE)
FAULTY = [name for name in NAMES if EXPECTED[name]["fails"]]
MORE = SUBJECTS / "more"


@pytest.fixture(scope="module")
def result(tmp_path_factory, on_device):
    subjects = [SUBJECTS / f"{name}.py" for name in NAMES]
    subjects += [f"{SUBJECTS / name}.py:build_fixed" for name in FAULTY]
    subjects += [f"{MORE / 'faults.py'}:KeptForLogging{twin}" for twin in ("", "Mended")]
    subjects += [f"{MORE / 'planted.py'}:{name}" for name in (HEALTHY[0], *list(IN_ONE_TENSOR)[:2])]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16", "--backward", "outside"]
    return run(tmp_path_factory.mktemp("subjects"), *subjects, *on_device, *flags)


def test_real_models_raise_no_false_alarm_in_the_default_modes(tmp_path, on_device):
    done = run(tmp_path, "hf:llama", "hf:t5", *on_device)
    assert not_passing(done.cases(checkpoint="non-reentrant") + done.cases("hf:llama")) == []


@pytest.mark.parametrize("name", NAMES)
def test_each_subject_has_its_known_verdict_and_cause(result, name):
    for case in result.cases(f"/{name}.py"):
        wanted = known_kinds(name, case)
        assert case["status"] == ("fail" if wanted else "pass"), not_passing([case])
        assert wanted <= kinds(case), not_passing([case])
        assert causes(case) == ({CAUSES[name]} if wanted else set())


@pytest.mark.parametrize("name", FAULTY)
def test_its_mended_twin_passes(result, name):
    assert not_passing(result.cases(f"/{name}.py:build_fixed")) == []


def test_memory_is_counted(result):
    assert all(kinds(case) == {"ineffective"} for case in result.cases(":KeptForLogging"))
    for case in result.cases(":KeptForLoggingMended"):
        assert case["memory"]["checkpointed"] < case["memory"]["control"] / 2


def test_a_fault_of_one_in_ten_thousand_is_told_from_rounding(result):
    assert not_passing(result.cases(f":{HEALTHY[0]}")) == []
    for name, tensor in list(IN_ONE_TENSOR.items())[:2]:
        assert all(case["findings"][0]["tensors"] == [tensor] for case in result.cases(f":{name}"))


@pytest.mark.skipif(
    not PLUGIN.exists(), reason="the LibTorch host is built for one torch, so no bundle has it"
)
def test_the_libtorch_host_gives_its_known_verdicts(tmp_path, on_device):
    faulty = [f"{PLUGIN}:{name}" for name in ("frozen_inputs", "rng_state_not_preserved")]
    done = run(tmp_path, "native:all", *faulty, *on_device)
    assert not_passing([case for name in ("llama", "t5", "vit") for case in done.cases(f":{name}")]) == []
    assert all(causes(case) == {"rng-not-replayed"} for case in done.cases(":rng_state_not_preserved"))
    assert {"frozen-inputs"} in [causes(case) for case in done.cases(":frozen_inputs")]
