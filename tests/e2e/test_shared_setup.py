"""Trials share adapters and lazy imports, and that must never change a verdict."""

import pytest
from harness import FP32, kinds, not_passing, run

# `inside` runs in each block, and `enabling` as checkpointing is turned on.
SUBJECT = """
import os, sys, torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 64), nn.Linear(64, 8)

    def forward(self, x):
        {inside}
        return x + self.down(nn.functional.dropout(nn.functional.gelu(self.up(x)), 0.3))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.options = nn.ModuleList([Block(), Block()]), None

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
        self.options = gradient_checkpointing_kwargs
        {enabling}

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, **self.options) if self.options else block(x)
        return x.square().mean()

def build():
    return Model(), torch.randn(32, 8, requires_grad=True)
"""
LIBRARIES = {
    "counted": "import os\nopen(os.environ['IMPORT_LOG'], 'a').write('x')",
    "draws": "import torch\ntorch.rand(3)",
    "patches": "from torch.nn import functional\nfunctional.gelu = functional.relu",
    "configured": "import os\nSETTING = os.environ.get('SETTING')",
    "threaded": (
        "import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()"
    ),
}
INSIDE = {
    "counted": "import counted",
    "draws": "import draws",
    "configured": "os.environ['SETTING'] = 'on'; import configured; assert configured.SETTING == 'on'",
    "threaded": "import threaded; threaded.pool.submit(int).result(20)",
}


def write(folder, name, inside="pass", enabling="pass"):
    file = folder / f"uses_{name}.py"
    file.write_text(SUBJECT.format(inside=inside, enabling=enabling))
    return file


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    (folder / "site-packages").mkdir()
    for name, code in LIBRARIES.items():
        (folder / "site-packages" / f"{name}.py").write_text(code)
    subjects = [write(folder, name, inside) for name, inside in INSIDE.items()]
    subjects.append(write(folder, "patches", enabling="import patches"))
    env = {"PYTHONPATH": str(folder / "site-packages"), "IMPORT_LOG": str(folder / "imports.txt")}
    flags = ["--precision", "fp32,bf16", "--backward", "outside", "--tuning", "full", "--parallel", "none"]
    return run(folder / "out", *subjects, *flags, "--jobs", 1, env=env)


def test_a_library_that_the_forward_imports_is_imported_by_the_first_trial_and_once_for_the_rest(lazy):
    assert not_passing(lazy.cases("counted.py")) == []
    assert (lazy.folder.parent / "imports.txt").read_text() == "xx"


def test_an_import_that_draws_random_numbers_in_the_first_forward_alone_is_a_fault(lazy):
    assert all("wrong_grad" in kinds(case) for case in lazy.cases("draws.py"))


def test_no_control_gets_what_only_checkpointing_imports(lazy):
    assert [case["status"] for case in lazy.cases("patches.py")] == ["fail"] * 4


@pytest.mark.parametrize("name", ["configured.py", "threaded.py"])
def test_a_library_that_needs_a_variable_or_starts_a_thread_is_imported_by_each_trial(lazy, name):
    assert not_passing(lazy.cases(name)) == []


def test_adapters_are_added_once_stay_out_of_other_trials_and_import_no_quantizer(tmp_path):
    log = tmp_path / "seen.txt"
    seen = "type(self.up).__module__[:4], getattr(self.up, 'added_by', 0), 'bitsandbytes' in sys.modules"
    file = write(tmp_path, "adapters", f"print({seen}, file=open({str(log)!r}, 'a'))")
    file.write_text(
        f"{file.read_text()}\nimport peft\nplain = peft.tuners.lora.Linear.__init__\n"
        "def init(self, *args, **kwargs):\n"
        "    plain(self, *args, **kwargs)\n"
        "    self.added_by = os.getpid()\n"
        "peft.tuners.lora.Linear.__init__ = init\n"
    )
    result = run(tmp_path / "out", file, "--precision", "fp32", "--jobs", 1)
    assert not_passing(result.cases()) == [] and len(result.cases()) == 8
    lines = sorted(set(log.read_text().splitlines()))
    assert len(lines) == 2 and lines[0].startswith("peft") and lines[0].endswith("False")
    assert lines[1] == "torc 0 False"


def test_a_lazy_table_is_not_filled_and_state_in_the_attributes_of_a_dict_is_seen(tmp_path):
    table = """
class Table(dict):
    calls = 0

    def items(self):
        raise ImportError("this would load everything")

    def __len__(self):
        raise ImportError("so would this")

TABLE = Table(a=1, b=2)
"""
    lazy, counting = write(tmp_path, "lazy"), write(tmp_path, "counting", "TABLE.calls += 1")
    for file in (lazy, counting):
        file.write_text(file.read_text() + table)
    result = run(tmp_path / "out", lazy, counting, *FP32)
    assert not_passing(result.cases("lazy.py")) == []
    assert [kinds(case) for case in result.cases("counting.py")] == [{"state_drift"}] * 2


def test_a_failure_to_add_adapters_is_reported_as_in_a_trial_of_its_own(tmp_path):
    file = write(tmp_path, "refuses")
    file.write_text(f"{file.read_text()}\nimport peft\npeft.get_peft_model = lambda *args: 1 / 0\n")
    result = run(tmp_path / "out", file, "--precision", "fp32", "--parallel", "none")
    assert not_passing(result.cases("refuses.py", tuning="full")) == []
    for case in result.cases("refuses.py", tuning="lora"):
        assert case["status"] == "unsupported" and "ZeroDivisionError" in case["reason"]
