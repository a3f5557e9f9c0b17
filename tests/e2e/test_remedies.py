"""Facts, remedies and scripts, as a user meets them."""

import ast
import copy
import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import scripts
import torch
from harness import FP32, ONE_PROCESS, SUBJECTS, environment, gradparity, run

# The names are valid in torch, and would each end a string, a comment or a line of a script.
NAME = 'a"b\\\nimport os; open("planted", "w") #"""$name'
ODD_NAMES = f"""
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

Odd = type({NAME!r}, (nn.BatchNorm1d,), {{}})

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(8, 8).requires_grad_(False)
        self.add_module({NAME!r}, nn.Linear(8, 8).requires_grad_(False))
        block = lambda: nn.Sequential(nn.Linear(8, 64), Odd(4), nn.GELU(), nn.Linear(64, 8))
        self.blocks = nn.ModuleList([block(), block()])
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        h = getattr(self, {NAME!r})(self.stem(x))
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=True)
        return self.head(h).square().mean()

def build():
    return Model(), {{"x": torch.randn(32, 4, 8)}}
"""
FACTS = {
    "more/faults.py:DroppedMask": ("forwards-differ", None),
    "reported/rolling_frame_cache.py": ("recomputation-differs", "changes `args[1]`"),
    "python_random_in_block.py": ("recomputation-differs", "changes `random`"),
    "frozen_inputs.py": ("graph-cut", "No input of the region"),
    "more/faults.py:BalanceLoss": ("graph-cut", "It is made with gradients off"),
    "reported/tied_weight_hook_per_region.py": ("backward-differs", None),
    "field/view_output_edited.py": ("operator-refuses", "Its first input comes from `instance_norm`"),
    "flag_never_used.py": ("not-checkpointed", None),
}


def python(script, *arguments, cwd):
    done = subprocess.run(
        [sys.executable, script, *arguments], cwd=cwd, env=environment(), capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    (folder / "odd-names.py").write_text(ODD_NAMES)
    shutil.copy(SUBJECTS / "batchnorm_updated_twice.py", folder)
    return folder


@pytest.fixture(scope="module")
def result(project):
    subjects = ["odd-names.py", "batchnorm_updated_twice.py", *(SUBJECTS / name for name in FACTS)]
    return run(project / "out", *subjects, *FP32, "--checkpoint", "reentrant", cwd=project)


@pytest.mark.parametrize("subject", FACTS)
def test_each_kind_of_fact_is_told_with_its_operator_line_and_origin(result, subject):
    kind, origin = FACTS[subject]
    fact = result.case(f"/{subject}")["findings"][0]["fact"]
    assert fact["kind"] == kind
    assert kind == "not-checkpointed" or (fact["operator"] and fact["line"])
    assert origin is None or origin in " ".join(fact["origin"])


def test_the_printed_remedy_can_be_pasted(result, project):
    (finding,) = result.case("batchnorm_updated_twice.py")["findings"]
    code = finding["remedy"]["code"]
    assert all(line in result.stdout for line in code.splitlines())
    model, inputs = runpy.run_path(project / "batchnorm_updated_twice.py")["build"]()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    exec(code, {"model": model})
    # In a fork, since a backward would keep later tests from forking this process.
    child = torch.multiprocessing.get_context("fork").Process(
        target=assert_updated_once, args=(model, inputs)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def assert_updated_once(model, inputs):
    torch.set_num_threads(1)
    output = model(**inputs)
    (output if torch.is_tensor(output) else output["loss"]).sum().backward()
    assert {int(count) for name, count in model.named_buffers() if "num_batches" in name} == {1}
    copy.deepcopy(model)(**inputs)
    assert {int(count) for name, count in model.named_buffers() if "num_batches" in name} == {1}


def test_a_script_is_linked_and_runs_from_any_folder_with_names_as_text(result, project, tmp_path):
    findings = result.case("odd-names.py")["findings"]
    assert [(one["cause"], one["remedy"]["verified"]) for one in findings] == [
        ("frozen-inputs", True),
        ("state-mutated", True),
    ]
    path = findings[0]["script"]
    assert f"script: {result.folder / path}" in result.stdout
    assert any(f'href="../{path}"' in page.read_text() for page in result.folder.glob("models/*.html"))
    text = (result.folder / path).read_text()
    assert str(project) not in text
    assert NAME in [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
    status, output = python(result.folder / path, cwd=tmp_path)
    assert status == 1 and "gradient of blocks.0.0.weight is missing" in output
    assert python(result.folder / path, "--fix", cwd=project) == (0, "The two sides agree.\n")
    assert not [*tmp_path.glob("planted"), *project.glob("planted")]


def test_a_script_that_cannot_compare_exits_with_2(result, tmp_path):
    copy = shutil.copy(result.folder / result.case("odd-names.py")["findings"][0]["script"], tmp_path)
    status, output = python(copy, cwd=tmp_path)
    assert status == 2 and "odd-names.py" in output


def test_scripts_come_along_when_a_report_is_merged(result, project, tmp_path):
    gradparity("merge", result.folder / "report.json", "--out", tmp_path, cwd=project)
    merged = json.loads((tmp_path / "report.json").read_text())
    paths = {
        one["script"] for model in merged["models"] for case in model["cases"] for one in case["findings"]
    }
    assert len(paths) == len(merged["models"])
    for path in paths:
        assert (tmp_path / path).read_text() == (result.folder / path).read_text()


def test_two_faults_get_two_findings_each_with_its_line(tmp_path):
    file = SUBJECTS / "more" / "two_faults.py"
    wanted = {}
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if start := re.match(r"class (\w+)", line):
            places = wanted[f"{file}:{start[1]}"] = set()
        elif mark := re.search(r"# fault: (\S+)", line):
            places.add((mark[1], number))
    result = run(tmp_path, *wanted, *FP32, "--checkpoint", "reentrant")
    for subject, places in wanted.items():
        findings = result.case(subject)["findings"]
        assert {(one["cause"], one["line"]) for one in findings} == places
        # Whichever remedy a user pastes, it is all that was run.
        assert len({one["remedy"]["code"] for one in findings}) == 1
        assert all(one["remedy"]["verified"] for one in findings)
    assert scripts.unconfirmed(result.folder)[0] == []


def test_casts_that_outlast_a_step_are_a_fault_and_no_remedy_leaves_any(tmp_path):
    file = SUBJECTS / "more" / "own_autocast.py"
    flags = ["--precision", "bf16,fp16", "--backward", "outside", "--checkpoint", "reentrant"]
    result = run(tmp_path, file, f"{file}:build_stale", *ONE_PROCESS, *flags)
    for subject, cause in (("own_autocast.py", "autocast-not-restored"), (":build_stale", "autocast-cache")):
        for case in result.cases(subject):
            assert {(one["cause"], one["remedy"]["verified"]) for one in case["findings"]} == {(cause, True)}
    assert scripts.unconfirmed(result.folder)[0] == []


RANDOM_BLOCKS = """
import random
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Block(nn.Linear):
    def inner(self, x):
        return super().forward(x * random.uniform(0.5, 1.5)).tanh().exp()

    def forward(self, x):
        return {call}

def build():
    return nn.Sequential(nn.Linear(8, 8), nn.Sequential(Block(8, 8), Block(8, 8))), torch.randn(64, 8)
"""
OWN_LOOP = """
model, inputs = build()
{remedy}
random.seed(0)
model(inputs).sum().backward()
random.seed(0)
loss = model[1][1].inner(model[1][0].inner(model[0](inputs))).sum()
assert torch.equal(model[0].bias.grad, *torch.autograd.grad(loss, model[0].bias))
"""


@pytest.mark.parametrize("call", ["self.inner(x)", "checkpoint(self.inner, x, use_reentrant=False)"])
def test_a_remedy_works_when_pasted_into_the_subjects_file_and_run_as_a_script(tmp_path, call):
    file = tmp_path / "net.py"
    file.write_text(RANDOM_BLOCKS.format(call=call))
    result = run(tmp_path / "out", "net.py", *FP32, "--checkpoint", "non-reentrant", cwd=tmp_path)
    remedy = result.case("net.py")["findings"][0]["remedy"]["code"]
    assert "checkpoint" in call or "block.forward = " in remedy
    file.write_text(file.read_text() + OWN_LOOP.format(remedy=remedy))
    assert python(file, cwd=tmp_path) == (0, "")
