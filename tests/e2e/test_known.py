"""The known failures that the main environment can show. ./dev known adds known_elsewhere.py."""

import shutil
from pathlib import Path

import pytest
import scripts
from harness import SUBJECTS, gradparity, kinds, not_passing, run


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    done = run(tmp_path_factory.mktemp("known"), "case:all")
    print(done.stdout)
    return done


def assert_shown(case, kind, cause):
    assert (case["status"], case["expectation"]) == ("fail", "known"), not_passing([case])
    assert kind in kinds(case)
    assert all(one["cause"] == cause and one["remedy"]["verified"] for one in case["findings"])


def test_all_do_as_recorded(result):
    assert result.status == 0


def test_the_scripts_show_each_under_zero_too(result):
    # These scripts take their models from gradparity.known.
    problems, count = scripts.unconfirmed(result.folder, with_gradparity=True)
    assert (problems, count >= 10) == ([], True)


def test_llama_with_offload_equals_plain_training(result):
    assert [case["cleared"] for case in result.cases("llama-offload")] == ["equal bits"] * 2


def test_a_fault_in_tiny_gradients_is_found(result):
    case = result.case("llama-planted")
    assert_shown(case, "wrong_grad", "rng-not-replayed")
    assert any("layers.0.mlp.branch" in name for name in case["findings"][0]["tensors"])


@pytest.mark.parametrize("name", ["bart-shared", "bart-regulariser"])
def test_reduced_twice_is_mended_by_non_reentrant(result, name):
    assert_shown(result.case(name, checkpoint="reentrant"), "crash", "reduced-twice")
    assert not_passing(result.cases(name, checkpoint="non-reentrant")) == []


def test_fsdp2_is_silently_wrong_only_with_its_hooks_inside_the_checkpoint(result, tmp_path):
    assert not_passing(result.cases("bart-fsdp2")) == []
    file = shutil.copy(SUBJECTS / "more" / "checkpointed_calls.py", tmp_path)
    flags = ["--precision", "fp32", "--tuning", "full", "--parallel", "fsdp2", "--step", "two-forwards"]
    inside = run(tmp_path / "out", file, *flags)
    finding = inside.case(checkpoint="reentrant")["findings"][0]
    assert (finding["kind"], finding["cause"]) == ("wrong_grad", "reduced-twice")
    assert not_passing(inside.cases(checkpoint="non-reentrant")) == []
    assert scripts.unconfirmed(inside.folder, with_gradparity=True) == ([], 2)

    # In plain PyTorch too, the fault goes with transformers' own way to checkpoint.
    Path(file).write_text("from gradparity.known.bart import build\n")
    ((status, output),) = scripts.run_all([(inside.folder / finding["script"], ())], with_gradparity=True)
    assert status == 0, output


def test_zero3_adds_up_a_shared_weights_gradient_since_deepspeed_0_20(result):
    case = result.case("bart-zero3", checkpoint="reentrant")
    assert case["status"] == "pass" and max(layer["error"] for layer in case["layers"]) < 1e-6


def test_the_old_switch_ignores_the_remedy(result):
    assert_shown(result.case("old-switch"), "mode_ignored", "flavour-ignored")


def test_a_fault_that_newer_libraries_mend_passes_and_says_so(result):
    assert not_passing(result.cases("opt-autocast")) == []
    assert "which this environment does not have" in result.model("opt-autocast")["notes"][-1]


def test_an_absent_library_is_named_with_its_install_command(result):
    assert "pip install opendelta" in result.case("t5-opendelta")["reason"]
    assert "pip install torch_xla" in result.case("baichuan-no-barrier")["reason"]


def test_a_misspelt_name_is_refused_with_the_nearest():
    done = gradparity("run", "case:bart-sharde")
    assert done.returncode == 2 and "did you mean 'case:bart-shared'" in done.stderr
