"""One wheel with the oldest torch and with the newest. ./dev versions sets those up and runs this file."""

import json

import pytest
from harness import FP32, ROOT, SUBJECTS, Run, causes, kinds, not_passing
from test_install import Environment, wheel  # noqa: F401
from test_subjects import CAUSES, EXPECTED, FAULTY

DECORATED = ROOT / "tests" / "versions" / "decorated.py"


@pytest.fixture(scope="module", params=["oldest", "newest"])
def age(request):
    return request.param


@pytest.fixture(scope="module")
def run(age, tmp_path_factory, wheel):  # noqa: F811
    made = Environment(tmp_path_factory.mktemp(age), wheel)
    (libraries,) = (ROOT / f".venv-{age}").glob("lib/python*/site-packages")
    (made.site / "torch.pth").write_text(f"{libraries}\n")

    def run(*arguments):
        done = made.call(made.command, "run", *arguments, "--out", "out")
        assert done.returncode in (0, 1), done.stderr
        report = json.loads((made.folder / "out" / "report.json").read_text())
        return Run(done.returncode, done.stdout, done.stderr, made.folder / "out", report)

    return run


@pytest.fixture(scope="module")
def subjects(run):
    twins = [f"{SUBJECTS / name}.py:build_fixed" for name in FAULTY]
    flags = ["--parallel", "none", "--tuning", "full", "--precision", "fp32,bf16", "--backward", "outside"]
    return run(*(SUBJECTS / f"{name}.py" for name in EXPECTED), *twins, *flags)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_subject_has_its_known_verdict_and_cause_and_its_twin_passes(age, subjects, name):
    if age == "oldest" and name == "rrelu_stopped_early":
        pytest.skip("torch 2.0 has no early stop")
    for case in subjects.cases(f"/{name}.py"):
        mode = {axis: case["mode"][axis] for axis in ("checkpoint", "precision", "backward")}
        wanted = {one["kind"] for one in EXPECTED[name]["fails"] if mode.items() <= one.items()}
        if (age, name, mode["checkpoint"]) == ("oldest", "inplace_input_edit", "non-reentrant"):
            wanted = {"wrong_grad"}  # Its checkpoint does not notice the edit, so nothing raises.
        assert case["status"] == ("fail" if wanted else "pass"), not_passing([case])
        assert wanted <= kinds(case), not_passing([case])
        assert causes(case) == ({CAUSES[name]} if wanted else set()), not_passing([case])
    if name in FAULTY:
        assert not_passing(subjects.cases(f"/{name}.py:build_fixed")) == []


def test_real_models_pass_with_adapters_and_ranks(run):
    result = run("hf:llama", "hf:t5", "--checkpoint", "non-reentrant", "--precision", "fp32,bf16")
    assert len(result.cases()) == 24
    assert not_passing(result.cases()) == []


def test_a_decorated_region_is_seen(age, run):
    if age == "oldest":
        pytest.skip("torch 2.0 has no such decorator")
    result = run(f"{DECORATED}:healthy", f"{DECORATED}:noisy", *FP32, "--checkpoint", "non-reentrant")
    assert (result.case("healthy")["status"], result.case("healthy")["regions"]) == ("pass", 3)
    assert causes(result.case("noisy")) == {"rng-not-replayed"}
