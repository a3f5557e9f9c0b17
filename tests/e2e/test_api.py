"""The Python API, with live models, functions and names."""

import runpy
import subprocess
import sys

import pytest
import torch
from harness import EXECUTABLE, SUBJECTS, causes, environment
from torch import nn

sys.path.insert(0, str(EXECUTABLE.parents[2]))
import gradparity

QUICK = {"precision": "fp32", "tuning": "full", "parallel": "none"}
FROZEN = runpy.run_path(str(SUBJECTS / "frozen_inputs.py"))


def test_a_live_model_is_checked_and_left_as_it_was():
    model, inputs = FROZEN["build_fixed"]()
    model.eval()(**inputs).backward()
    before = {name: one.grad.clone() for name, one in model.named_parameters() if one.grad is not None}
    result = gradparity.assert_parity(model, inputs, precision=["fp32", "bf16"], tuning="full")
    assert [case["status"] for case in result.cases] == ["pass"] * 12
    assert (model.options, model.training) == ({}, False)
    assert all(torch.equal(model.get_parameter(name).grad, grad) for name, grad in before.items())


def test_a_fault_fails_the_test_with_its_cause():
    with pytest.raises(AssertionError, match="frozen-inputs"):
        gradparity.assert_parity(FROZEN["build"], **QUICK)


def test_a_model_with_no_switch_is_wrapped_and_takes_a_loss_and_batches():
    layers = [nn.TransformerEncoderLayer(16, 2, 64, batch_first=True) for _ in range(2)]
    result = gradparity.check(
        nn.Sequential(nn.Linear(4, 16), *layers),
        batches=[(torch.randn(3, 9, 4), torch.randn(3, 9, 16)) for _ in range(2)],
        loss=lambda model, batch: nn.functional.mse_loss(model(batch[0]), batch[1]),
        precision="fp32",
        tuning=["full", "lora", "freeze-bottom"],
        parallel="none",
    )
    verdicts = {(case["mode"]["checkpoint"], case["mode"]["tuning"]): causes(case) for case in result.cases}
    assert verdicts.pop(("reentrant", "freeze-bottom")) == {"frozen-inputs"}
    assert list(verdicts.values()) == [set()] * 5
    assert "were wrapped: 1, 2" in result.summary
    assert not result


def test_a_name_runs_as_from_the_shell(tmp_path):
    result = gradparity.check(SUBJECTS / "healthy_dropout.py", **QUICK, out=tmp_path)
    assert result.passed
    assert (tmp_path / "junit.xml").exists()


CALLERS = {
    "threads": "torch.set_num_threads(2); model.large = nn.Parameter(torch.ones(6000, 1000).exp(), False)",
    "gloo": "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1); dist.barrier()",
    "autograd_threads": "nest(torch.ones(1, requires_grad=True), 70).backward()",
    "inference_mode": "mode = torch.inference_mode(); mode.__enter__()",
}
CALLER = """
import runpy, torch, torch.distributed as dist, gradparity
from torch import nn
from torch.utils.checkpoint import checkpoint

def nest(x, depth):
    return checkpoint(nest, x, depth - 1, use_reentrant=True) if depth else 2 * x

model, inputs = runpy.run_path({path!r})["build"]()
{history}
result = gradparity.assert_parity(model, inputs, precision="fp32", tuning="full", timeout=60)
print([case["status"] for case in result.cases])
"""


@pytest.mark.parametrize("history", CALLERS)
def test_it_works_whatever_the_calling_process_has_done(history):
    program = CALLER.format(path=str(SUBJECTS / "healthy_dropout.py"), history=CALLERS[history])
    env = environment(PYTHONPATH=str(EXECUTABLE.parents[2]), GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True, timeout=600
    )
    assert done.stdout == f"{['pass'] * 4}\n", done.stderr


def test_bad_usage_raises():
    with pytest.raises(ValueError, match="did you mean 'bf16'"):
        gradparity.check(*FROZEN["build"](), precision="bf61")
    with pytest.raises(ValueError, match="neither inputs nor batches"):
        gradparity.check(nn.Linear(2, 2), **QUICK)
