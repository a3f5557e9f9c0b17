"""The comparison kernel: its tests, its agreement with the host, and its benchmark."""

import subprocess
import sys

import pytest
import torch
from harness import ROOT

from gradparity import _engine
from gradparity.common import gpu as on_gpu
from gradparity.common.tensors import view


def test_the_unit_tests_pass(device):
    chosen = "CudaKernel.*" if device == "cuda" else "-CudaKernel.*"
    command = [ROOT / "build" / "tests" / "kernels_tests", f"--gtest_filter={chosen}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[       OK ]" in done.stdout and "SKIPPED" not in done.stdout


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.uint8], ids=str
)
def test_the_device_and_the_host_give_one_fingerprint(gpu, dtype):
    whole = (torch.rand(301, 1025, device="cuda") * 100).to(dtype)
    for tensor in (whole, whole.T, whole[1:, 3::2], whole[:1].expand(200, -1), whole.flatten()[1:]):
        assert on_gpu.fingerprint(tensor) == _engine.fingerprint(view(tensor))


def test_the_benchmark_runs_and_prints_its_figures(gpu):
    assert subprocess.run([sys.executable, ROOT / "bench" / "cuda_kernel.py"], check=False).returncode == 0
