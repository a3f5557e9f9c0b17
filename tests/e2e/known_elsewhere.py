"""The known failures that need older libraries. ./dev test and ./dev known set those up."""

import json
import subprocess
import sys

import pytest
from harness import EXECUTABLE, FP32, ROOT, SUBJECTS, kinds, not_passing, run
from test_known import assert_shown

NAMES = ["t5-opendelta", "t5-peft", "opt-autocast", "baichuan-xla", "baichuan-no-barrier"]
PYTHON = ROOT / ".venv-known" / "bin" / "python"

SCRIPTED_BLOCK = """
from scripted import blocks
from torch.utils.checkpoint import checkpoint

model, inputs = blocks()
checkpoint(model[1], model[0](inputs), use_reentrant=False).sum().backward()
"""

ALLCLOSE = """
import random, torch
from gradparity.known import llama

def gradients(checkpointing):
    random.seed(0), torch.manual_seed(0)
    made = llama.planted()
    if checkpointing:
        made["model"].gradient_checkpointing_enable({"use_reentrant": True})
    made["model"](**made["batches"](0)).loss.backward()
    return [one.grad for one in made["model"].parameters()]

pairs = list(zip(gradients(False), gradients(True)))
assert all(torch.allclose(a, b) for a, b in pairs)
# The branch's three matrices and its norm are off by the ratio of the two draws.
random.seed(0)
forward, again = random.uniform(0.5, 1.5), random.uniform(0.5, 1.5)
faint = [(a, b) for a, b in pairs if not a.equal(b)]
assert len(faint) == 4 and all(a.abs().mean() < 1e-11 for a, _ in faint)
assert all((a * again / forward - b).norm() < 1e-4 * b.norm() for a, b in faint)
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    plain = {"checkpoint": "reentrant", "precision": "fp32", "tuning": "full", "parallel": "none,ddp"}
    suite = [*(f"case:{name}" for name in NAMES), {"subject": "hf:llama", **plain}]
    (folder / "suite.json").write_text(json.dumps(suite))
    done = run(folder / "out", folder / "suite.json", "--python", PYTHON)
    print(done.stdout)
    return done


def test_all_do_as_recorded(result):
    assert result.status == 0
    assert result.report["environment"]["transformers"].startswith("4.30.")


@pytest.mark.parametrize("name", ["t5-opendelta", "t5-peft"])
def test_adapters_on_a_frozen_t5_get_no_gradient(result, name):
    assert_shown(result.case(name), "crash", "frozen-inputs")


def test_the_autocast_cache_loses_gradients_and_unused_ones_are_counted_apart(result):
    case = result.case("opt-autocast", backward="inside")
    assert_shown(case, "missing_grad", "autocast-cache")
    assert (case["grads"]["missing"], case["grads"]["unused"]) == (24, 2)
    assert not_passing(result.cases("opt-autocast", backward="outside")) == []


def test_on_xla_only_torch_xlas_checkpoint_works(result):
    assert_shown(result.case("baichuan-xla", checkpoint="reentrant"), "crash", "device-unknown")
    assert_shown(result.case("baichuan-no-barrier"), "ineffective", "recomputation-removed")
    assert not_passing(result.cases("baichuan-xla", checkpoint="xla")) == []


def test_a_transformers_subject_runs_on_the_other_interpreter(result):
    assert not_passing(result.cases("hf:llama")) == []


def test_allclose_passes_the_planted_fault():
    subprocess.run([sys.executable, "-c", ALLCLOSE], cwd=EXECUTABLE.parents[2], check=True)


def test_torchscript_is_blamed_only_where_plain_pytorch_raises_too(tmp_path):
    # The main environment's torch has no torch.jit.script.
    file = SUBJECTS / "more" / "scripted.py"
    names = ["whole", "blocks", "activations"]
    result = run(tmp_path, *(f"{file}:{name}" for name in names), *FP32, "--python", PYTHON)
    assert all("is TorchScript" in case["reason"] for case in result.cases(":whole"))
    assert result.model(":whole")["status"] == "unsupported"
    assert not_passing(result.cases(":activations") + result.cases(":blocks", checkpoint="reentrant")) == []
    assert kinds(result.case(":blocks", checkpoint="non-reentrant")) == {"crash"}
    plain = subprocess.run([PYTHON, "-Bc", SCRIPTED_BLOCK], cwd=file.parent, capture_output=True, text=True)
    assert "TorchScript interpreter" in plain.stderr
