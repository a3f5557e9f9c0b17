"""What a GPU does to a check, with each condition produced on a CPU. tests/gpu has the real ones."""

import subprocess
import sys
import textwrap

import pytest
import scripts
from harness import FP32, ONE_PROCESS, ROOT, SUBJECTS, causes, environment, not_passing, run

ON_GPU = SUBJECTS / "more" / "on_gpu.py"

# As the real driver does, it works only in the process that started it.
DRIVER = """
#include <unistd.h>
static pid_t started;
extern "C" int cuInit(unsigned) { if (!started) started = getpid(); return started == getpid() ? 0 : 3; }
extern "C" int cuDeviceGetCount(int* count) { *count = 1; return started == getpid() ? 0 : 3; }
"""

# A library that gradparity imports ahead of its forks.
LIBRARY = """
import ctypes, pathlib, torch
driver = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libcuda.so.1")))
driver.cuInit(0)
registry, tables = set(), []

def is_first_call(calls=[]):
    calls.append(1)
    return len(calls) == 1

class Warmup(torch.nn.Module):
    calls = 0
    def forward(self, x):
        Warmup.calls += 1
        return x * min(Warmup.calls / 100, 1)
"""

MODELS = f"""
import os, random, sys, torch
import timm
sys.path.insert(0, {str(SUBJECTS)!r})
from scaffold import Block, Net, batch, recomputing

assert torch.get_float32_matmul_precision() == "highest" and "BUILT" not in os.environ
torch.set_float32_matmul_precision("high")
os.environ["BUILT"] = "1"
forwards = 0

class Counts(Net):
    def forward(self, x):
        global forwards
        forwards += 1
        assert timm.driver.cuInit(0) == 0, "Cannot re-initialize CUDA in forked subprocess"
        return super().forward(x * forwards)

def logged(name, model):
    with open(name, "a") as log:
        print(os.getpid(), file=log)
    return model, batch()

def healthy():
    return logged("healthy", Counts())

def faulty():
    class Noisy(Block):
        def forward(self, x):
            return super().forward(x * random.random())
    return logged("faulty", Counts(Noisy))

def patches_torch():
    gelu = torch.nn.functional.gelu
    torch.nn.functional.gelu = lambda x: 2 * gelu(x)
    return logged("patches_torch", Counts())

def registers_itself():
    assert not timm.registry
    timm.registry.add("mine")
    return logged("registers_itself", Counts())

def counts_in_a_library():
    model = Counts()
    model.stem = torch.nn.Sequential(model.stem, timm.Warmup())
    return logged("counts_in_a_library", model)

def differs_on_the_first_call(name, is_first):
    class Once(Block):
        def forward(self, x):
            return super().forward(x * (2 if is_first() else 1))
    return logged(name, Counts(Once))

def first_call_of_a_known_library():
    return differs_on_the_first_call("known", timm.is_first_call)

def first_recomputation_of_another_library():
    import other_library
    return differs_on_the_first_call("other", lambda: recomputing() and other_library.is_first_call())

def fills_a_cache_once():
    class Caches(Block):
        def forward(self, x):
            if recomputing() or timm.tables:
                return super().forward(x)
            timm.tables.append(torch.ones(()))
            return super().forward(x * 2)
    return logged("fills_a_cache_once", Counts(Caches))
"""
FAIL_ONCE = ["fills_a_cache_once", "first_call_of_a_known_library", "first_recomputation_of_another_library"]
LEAVE_SOMETHING = ["patches_torch", "registers_itself", "counts_in_a_library"]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """A check of subjects whose imports start the driver."""
    folder = tmp_path_factory.mktemp("driver")
    site = folder / "site-packages"
    site.mkdir()
    compiler = [
        "c++",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-xc++",
        "-",
        "-o",
        site / "libcuda.so.1",
    ]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    for name in ("timm", "other_library"):
        (site / f"{name}.py").write_text(LIBRARY)
    (folder / "models.py").write_text(MODELS)
    subjects = [f"models.py:{name}" for name in ["healthy", "faulty", *FAIL_ONCE, *LEAVE_SOMETHING]]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16", "--jobs", 1]
    return run(folder / "out", *subjects, *flags, cwd=folder, env={"PYTHONPATH": str(site)})


def builds(result, name):
    return (result.folder.parent / name).read_text().split()


def test_after_an_import_has_started_cuda_one_process_builds_the_subject_for_every_trial(started):
    assert not_passing(started.cases(":healthy")) == []
    assert len(builds(started, "healthy")) > 6 and len(set(builds(started, "healthy"))) == 1


def test_a_fault_is_diagnosed_in_such_a_process(started):
    assert all(causes(case) == {"rng-not-replayed"} for case in started.cases(":faulty"))
    assert all(case["findings"][0]["remedy"]["verified"] for case in started.cases(":faulty"))


@pytest.mark.parametrize("name", LEAVE_SOMETHING)
def test_a_subject_that_leaves_something_in_a_library_gets_a_new_process_each_time(started, name):
    assert not_passing(started.cases(f":{name}")) == []
    assert len(set(builds(started, name))) == len(builds(started, name))


@pytest.mark.parametrize("name", FAIL_ONCE)
def test_a_fault_of_the_first_call_is_not_hidden_by_an_earlier_trial(started, name):
    assert {case["status"] for case in started.cases(f":{name}")} == {"fail"}


def test_a_build_that_starts_cuda_moves_into_the_trials_and_still_names_bad_input(started, tmp_path):
    site = started.folder.parent / "site-packages"
    (site / "kernels_of_mine.py").write_text(LIBRARY)
    (tmp_path / "models.py").write_text(MODELS.replace("import timm", "import kernels_of_mine as timm"))
    done = run(
        tmp_path / "out",
        "models.py:healthy",
        "models.py:helthy",
        *FP32,
        cwd=tmp_path,
        env={"PYTHONPATH": str(site)},
    )
    assert not_passing(done.cases(":healthy")) == []
    assert done.status == 2 and "did you mean 'models.py:healthy'" in done.stderr


def test_a_thread_local_is_lost_only_on_another_thread(tmp_path):
    subjects = [
        f"{ON_GPU}:context_variable",
        f"{ON_GPU}:thread_local",
        "hf:llama",
        SUBJECTS / "healthy_dropout.py",
    ]
    done = run(
        tmp_path, *subjects, *ONE_PROCESS, "--precision", "fp32,bf16", "--backward", "outside,other-thread"
    )
    healthy = done.cases("hf:llama") + done.cases("healthy_dropout.py") + done.cases(backward="outside")
    assert not_passing(healthy) == []
    for name, line in [("context_variable", "scale.get()"), ("thread_local", "getattr(local")]:
        for case in done.cases(f":{name}", backward="other-thread"):
            (finding,) = case["findings"]
            assert (finding["cause"], finding["remedy"]["verified"]) == ("thread-local-lost", True)
            assert line in finding["source"] and "--backward other-thread" in case["reproduce"]
    assert scripts.unconfirmed(tmp_path)[0] == []


def test_errors_of_the_device_get_their_own_endings(tmp_path):
    (tmp_path / "models.py").write_text(
        textwrap.dedent(f"""
        import sys, torch
        sys.path.insert(0, {str(SUBJECTS)!r})
        from scaffold import Block, Net, batch, recomputing

        class Full(Block):
            def forward(self, x):
                if recomputing():
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
                return super().forward(x)

        def full():
            return Net(Full), batch()

        def on_a_hidden_gpu():
            raise RuntimeError("No CUDA GPUs are available")
        """)
    )
    done = run(tmp_path / "out", "models.py:full", "models.py:on_a_hidden_gpu", *FP32, cwd=tmp_path)
    assert {(case["status"], len(case["findings"])) for case in done.cases()} == {("error", 0)}
    assert all("runs out of room" in case["reason"] for case in done.cases(":full"))
    assert all("pass --device cuda" in case["reason"] for case in done.cases(":on_a_hidden_gpu"))


def test_a_kernel_that_cannot_launch_is_tried_once(monkeypatch, capsys):
    import torch

    from gradparity.common import gpu

    monkeypatch.setattr(gpu, "_kernel_runs", True)
    # With no driver, the launch fails as it does with a driver that is too old.
    assert [gpu.fingerprint(torch.ones(8)) for _ in range(2)] == [None, None]
    assert capsys.readouterr().out.count("hashes tensors on the host") == 1


def test_building_random_weights_keeps_warn_only():
    program = """
import torch
from gradparity.subjects import hf
torch.use_deterministic_algorithms(True, warn_only=True)
hf.load("hf:llama", full_size=False, pretrained=False, trust_remote_code=False)
assert torch.is_deterministic_algorithms_warn_only_enabled()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_part_that_is_cut_short_leaves_its_results(tmp_path):
    command = [
        sys.executable,
        ROOT / "tests" / "gpu" / "run.py",
        "sweep",
        "--device",
        "cpu",
        "--out",
        tmp_path,
    ]
    done = subprocess.run([*command, "--seconds", "3"], env=environment(), capture_output=True, check=False)
    assert done.returncode == 1
    assert (tmp_path / "sweep.txt").read_text().splitlines()[-1].endswith("sweep was cut short after 3 s")
