"""`gradparity exec` on training scripts that use the device if they find it."""

import sys

import pytest
from commands import TORCHRUN, assert_passes, execute, project, runs_of
from harness import causes

LOOP = """
device = "cuda" if torch.cuda.is_available() else "cpu"
model.to(device)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
train(batch=lambda: torch.randn(256, 32, device=device))
"""


@pytest.fixture
def check(tmp_path, device):
    hidden = {"DS_ACCELERATOR": device} | ({} if device == "cuda" else {"CUDA_VISIBLE_DEVICES": ""})
    return lambda *command, **env: execute(project(tmp_path, LOOP), *command, env=hidden | env)


@pytest.mark.parametrize("words", ["", "fp16 lora"])
def test_a_trainer_passes_with_equal_bits_in_two_runs(check, words):
    result = check(sys.executable, "with_trainer.py", *words.split())
    assert_passes(result)
    assert (result.case()["cleared"], runs_of(result)) == ("equal bits", 2)


def test_two_ranks_pass(check):
    assert_passes(check(sys.executable, "-m", "torch.distributed.run", *TORCHRUN[1:], "train.py"))


def test_a_fault_gets_its_cause_and_a_verified_remedy(check):
    result = check(sys.executable, "train.py", FAULT="rng")
    assert causes(result.case()) == {"rng-not-replayed"}, result.stdout
    assert all(finding["remedy"]["verified"] for finding in result.case()["findings"])


def test_a_fault_under_the_trainer_is_found(check):
    result = check(sys.executable, "with_trainer.py", "bad")
    assert causes(result.case()) == {"rng-not-replayed"}, result.stdout
