"""What CUDA asks of processes: it starts once in each, and no fork can use it afterwards."""

import os
import subprocess
import sys
import time

from harness import FP32, SUBJECTS, causes, environment, not_passing, run

FILE = SUBJECTS / "more" / "on_gpu.py"

LIVE = f"""
import sys, torch, gradparity
sys.path.insert(0, {str(SUBJECTS)!r})
from scaffold import Block, Net, batch

class Noisy(Block):
    def forward(self, x):
        return super().forward(x * __import__("random").random())

def build():
    return Net(), batch()

device = sys.argv[1]
model, inputs = Net().to(device), batch()[0].to(device)
model(inputs).backward()
few = dict(parallel="none", tuning="full", precision="fp32")
assert gradparity.assert_parity(model, (inputs,), **few).report["environment"]["device"] == device
gradparity.assert_parity(build, **few)
gradparity.assert_parity(build, device=device, **few)
assert gradparity.check(Net(Noisy).to(device), (inputs,), checkpoint="reentrant", **few).status == 1
"""


def test_a_users_file_is_checked_in_every_default_mode_by_few_processes(tmp_path, device):
    start, log = time.monotonic(), tmp_path / "log"
    done = run(
        tmp_path / "out", f"{FILE}:logs_its_process", "--device", device, env={"PROCESS_LOG": str(log)}
    )
    builds = log.read_text().split()
    print(f"{time.monotonic() - start:.1f} s, with {len(builds)} builds in {len(set(builds))} processes")
    assert len(done.cases()) == 40 and not_passing(done.cases()) == []
    # One without DDP, and one for each rank.
    assert len(set(builds)) <= 3


def test_a_thread_local_is_lost_and_the_script_shows_it(tmp_path, device):
    backward = "outside" if device == "cuda" else "other-thread"
    subjects = [f"{FILE}:context_variable", f"{FILE}:thread_local"]
    done = run(tmp_path, *subjects, *FP32, "--backward", backward, "--device", device)
    assert [causes(case) for case in done.cases()] == [{"thread-local-lost"}] * 4
    assert all(case["findings"][0]["remedy"]["verified"] for case in done.cases())
    script = tmp_path / done.cases()[0]["findings"][0]["script"]
    ended = [subprocess.run([sys.executable, script, *flags], check=False) for flags in ([], ["--fix"])]
    assert [each.returncode for each in ended] == [1, 0]


def test_a_caller_that_has_trained_checks_live_models_and_functions_with_no_file(device):
    done = subprocess.run(
        [sys.executable, "-c", LIVE, device], env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]


def test_running_out_of_memory_is_no_finding(tmp_path, gpu):
    done = run(tmp_path, f"{FILE}:too_large", *FP32, "--device", "cuda")
    assert [(case["status"], "runs out of room" in case["reason"]) for case in done.cases()] == [
        ("error", True)
    ] * 2


def test_an_import_that_starts_cuda_is_left_to_each_trial(tmp_path, gpu):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "timm.py").write_text("import torch\ntorch.cuda.get_device_properties(0)\n")
    (tmp_path / "model.py").write_text("import timm\nfrom healthy_dropout import build\n")
    path = os.pathsep.join(map(str, [tmp_path / "site-packages", SUBJECTS, os.environ["PYTHONPATH"]]))
    done = run(tmp_path / "out", tmp_path / "model.py", *FP32, "--device", "cuda", env={"PYTHONPATH": path})
    assert not_passing(done.cases()) == []


def test_a_kernel_that_cannot_launch_gives_way_to_the_host(tmp_path, gpu):
    (tmp_path / "model.py").write_text(
        "import gradparity._cuda\nfrom more.on_gpu import attention as build\n"
        "def refuse(*_): raise RuntimeError('no kernel image is available')\n"
        "gradparity._cuda.compare = refuse\n"
    )
    path = os.pathsep.join([str(SUBJECTS), os.environ["PYTHONPATH"]])
    done = run(tmp_path / "out", tmp_path / "model.py", *FP32, "--device", "cuda", env={"PYTHONPATH": path})
    assert not_passing(done.cases()) == []
