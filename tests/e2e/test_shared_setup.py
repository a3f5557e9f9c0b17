"""Trials share their adapters. What a subject imports on its way is each trial's own."""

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
# By name: an installed library that each block imports and calls, and what enabling does beside.
LIBRARIES = {
    "draws": ("import torch\ntorch.rand(3)\nscale = lambda x: x", "pass"),
    "configured": (
        "import os\nfactor = float(os.environ.get('FACTOR', 1))\nscale = lambda x: x * factor",
        "os.environ['FACTOR'] = '2'",
    ),
    "saves": ("import torch\ntorch.ones(2, requires_grad=True).exp()\nscale = lambda x: x", "pass"),
    "locks": (
        "import functools, tempfile\nfolder = tempfile.mkdtemp()\n"
        "lock = functools.cache(lambda: open(folder + '/lock', 'x').close())\n"
        "scale = lambda x: lock() or x",
        "pass",
    ),
}


def write(folder, name, inside="pass", enabling="pass"):
    file = folder / f"uses_{name}.py"
    file.write_text(SUBJECT.format(inside=inside, enabling=enabling))
    return file


def test_a_library_is_imported_where_the_subject_imports_it_in_each_trial(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    subjects = []
    for name, (code, enabling) in LIBRARIES.items():
        (site / f"{name}.py").write_text(code)
        subjects.append(write(tmp_path, name, f"import {name}; x = {name}.scale(x)", enabling))
    result = run(tmp_path / "out", *subjects, *FP32, env={"PYTHONPATH": str(site), "TMPDIR": str(tmp_path)})
    for name in ("draws.py", "configured.py"):
        assert all("wrong_grad" in kinds(case) for case in result.cases(name))
    assert kinds(result.case("saves.py", checkpoint="non-reentrant")) == {"crash"}
    assert not_passing(result.cases("locks.py")) == []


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


CONTAINERS = """
import types

class Table(dict):
    calls = 0

    def items(self):
        raise ImportError("this would load everything")

    def __len__(self):
        raise ImportError("so would this")

class Counted(list):
    calls = 0

class Both(dict):
    def __init__(self):
        self.__dict__ = self
        self.calls = 0

COUNTED, BOTH, PROXY = Counted(), Both(), types.MappingProxyType({"calls": []})
"""


def test_a_lazy_table_is_not_filled_and_state_in_unusual_containers_is_seen_once(tmp_path):
    changes = {
        "lazy": "pass",
        "attribute": "COUNTED.calls += 1",
        "both": "BOTH.calls += 1",
        "proxy": "PROXY['calls'].append(1)",
    }
    files = [write(tmp_path, name, change) for name, change in changes.items()]
    for file in files:
        file.write_text(file.read_text() + CONTAINERS + ("TABLE = Table(a=1, b=2)" * ("lazy" in file.name)))
    result = run(tmp_path / "out", *files, *FP32, "--checkpoint", "reentrant")
    assert not_passing(result.cases("lazy.py")) == []
    for name in ("attribute.py", "both.py", "proxy.py"):
        (finding,) = result.case(name)["findings"]
        assert (finding["kind"], len(finding["tensors"])) == ("state_drift", 1)
        assert finding["cause"] == "state-mutated" or name == "proxy.py"


def test_a_failure_to_add_adapters_is_reported_as_in_a_trial_of_its_own(tmp_path):
    file = write(tmp_path, "refuses")
    file.write_text(f"{file.read_text()}\nimport peft\npeft.get_peft_model = lambda *args: 1 / 0\n")
    result = run(tmp_path / "out", file, "--precision", "fp32", "--parallel", "none")
    assert not_passing(result.cases("refuses.py", tuning="full")) == []
    for case in result.cases("refuses.py", tuning="lora"):
        assert case["status"] == "unsupported" and "ZeroDivisionError" in case["reason"]
