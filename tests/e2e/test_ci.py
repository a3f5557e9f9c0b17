"""Suites, shards, expectations and stored runs, as a team uses them."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml
from harness import EXECUTABLE, ROOT, SUBJECTS, environment, gradparity, run
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt

EXAMPLE = ROOT / "examples" / "ci"
SAMPLES = ROOT / "tests" / "formats"
SMALL = {"parallel": "none", "tuning": "full", "precision": "fp32"}
SUITE = [
    {"subject": "../frozen_inputs.py", **SMALL, "precision": ["FP32", "bf16"], "backward": "outside"},
    {"subject": "../healthy_dropout.py", **SMALL, "seed": 7},
    {"subject": "../batchnorm_updated_twice.py", **SMALL},
    {"subject": "../frozen_inputs.py:build_fixed", **SMALL},
    {"subject": "../raises.py", **SMALL},
]


def load(path):
    return json.loads(path.read_text())


def validate(document, kind):
    schema = load(ROOT / "schemas" / f"{kind}.schema.json")
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(document)


def results(report):
    """Everything but the times and the marks of expectations."""
    skipped = {"seconds", "expectation", "expected_causes"}
    return json.loads(
        json.dumps(report), object_hook=lambda one: {key: one[key] for key in one.keys() - skipped}
    )


def workflow_step(name, cwd, shard="", **variables):
    """Runs one step of the example as GitHub does."""
    jobs = yaml.safe_load((EXAMPLE / "github-actions.yml").read_text())["jobs"]
    (script,) = [step["run"] for job in jobs.values() for step in job["steps"] if step.get("name") == name]
    env = environment(**variables)
    env["PATH"] = f"{EXECUTABLE.parent}:{env['PATH']}"
    command = ["bash", "-e", "-c", script.replace("${{ matrix.shard }}", str(shard))]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("team") / "my prójèct"
    (root / "ci").mkdir(parents=True)
    for name in ["frozen_inputs", "healthy_dropout", "batchnorm_updated_twice"]:
        shutil.copy(SUBJECTS / f"{name}.py", root)
    (root / "raises.py").write_text("def build():\n    raise RuntimeError('no <b>data</b> | here')\n")
    text = "// Saved on Windows\n" + json.dumps({"schema": 1, "subjects": SUITE}, indent=2)
    (root / "ci" / "suite.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return root


@pytest.fixture(scope="module")
def whole(project):
    flags = ["--expect", "ci/expectations.json", "--update-expectations"]
    return run(project / "whole", "ci/suite.json", *flags, cwd=project)


@pytest.fixture(scope="module")
def shards(project):
    """Three from the example workflow, and the fourth as a task of a Slurm array."""
    (project / "shards").mkdir()
    for index in [1, 2, 3]:
        done = workflow_step("Check one shard", project, index)
        assert done.returncode == 0, done.stderr
        (project / "shard").rename(project / "shards" / f"shard-{index}")
    task = {"ID": "3", "MIN": "0", "MAX": "3", "COUNT": "4"}
    env = {f"SLURM_ARRAY_TASK_{key}": value for key, value in task.items()}
    run(project / "shards" / "shard-4", "ci/suite.json", cwd=project, env=env)
    return sorted((project / "shards").iterdir())


def test_each_entry_of_a_suite_has_its_own_axes_and_options(whole):
    assert [(one["subject"], one["status"], len(one["cases"])) for one in whole.report["models"]] == [
        ("frozen_inputs.py", "fail", 4),
        ("healthy_dropout.py", "pass", 2),
        ("batchnorm_updated_twice.py", "fail", 2),
        ("frozen_inputs.py:build_fixed", "pass", 2),
        ("raises.py", "error", 2),
    ]
    assert all("--seed 7" in case["reproduce"] for case in whole.cases("healthy_dropout.py"))


def test_an_update_records_each_failure_and_the_run_passes(project, whole):
    assert whole.status == 0
    known = load(project / "ci" / "expectations.json")["known"]
    assert [(one["subject"], one.get("cause") or one["status"]) for one in known] == [
        ("batchnorm_updated_twice.py", "state-mutated"),
        ("frozen_inputs.py", "frozen-inputs"),
        ("raises.py", "error"),
    ]
    totals = ElementTree.parse(whole.folder / "junit.xml").getroot().attrib
    assert [totals[key] for key in ["tests", "failures", "errors", "skipped"]] == ["12", "0", "0", "6"]


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"precision": "bf16"}, "new-failure"),
        ({"cause": "hidden-tensor"}, "changed-cause"),
        ({"checkpoint": "all"}, "unexpected-pass"),
    ],
)
def test_a_surprise_fails_the_run(project, whole, tmp_path, change, mark):
    expectations = load(project / "ci" / "expectations.json")
    expectations["known"][1].update(change)
    (tmp_path / "known.json").write_text(json.dumps(expectations))
    done = gradparity("merge", whole.folder, "--expect", "known.json", "--out", "judged", cwd=tmp_path)
    assert done.returncode == 1
    assert mark.replace("-", " ") in done.stdout
    cases = load(tmp_path / "judged" / "report.json")["models"][0]["cases"]
    assert {case["expectation"] for case in cases} - {None, "known"} == {mark}
    assert ElementTree.parse(tmp_path / "judged" / "junit.xml").find(".//failure") is not None


def test_four_shards_merged_equal_one_run(project, whole, shards):
    done = workflow_step("Merge and judge", project)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [len(load(shard / "report.json")["models"]) for shard in shards] == [2, 1, 1, 1]
    assert results(load(project / "report" / "report.json")) == results(whole.report)
    workflow_step("Write the job summary", project, GITHUB_STEP_SUMMARY="summary.md")
    assert "PASS: every judged case did what the expectations say" in (project / "summary.md").read_text()


def test_merge_refuses_gaps_duplicates_and_mixed_environments(shards, tmp_path):
    other = load(shards[0] / "report.json")
    other["environment"]["torch"] = "2.0.0"
    (tmp_path / "other.json").write_text(json.dumps(other))
    for parts, cause in [
        (shards[:3], "shard 4/4 is missing"),
        ([*shards, shards[1]], "are both shard 2/4"),
        (["other.json", *shards[1:]], "torch is 2.0.0 in other.json"),
    ]:
        done = gradparity("merge", *parts, "--out", "merged", cwd=tmp_path)
        assert done.returncode == 2
        assert cause in done.stderr
        assert not (tmp_path / "merged" / "report.json").exists()


def test_diff_tells_what_was_fixed_and_what_broke(whole, tmp_path):
    fixed = load(whole.folder / "report.json")
    fixed["models"][0]["cases"][:2] = whole.cases(":build_fixed")
    (tmp_path / "report.json").write_text(json.dumps(fixed))
    forward, back = gradparity("diff", whole.folder, tmp_path), gradparity("diff", tmp_path, whole.folder)
    assert (forward.returncode, back.returncode) == (0, 1)
    assert "fixed\n  frozen_inputs.py: fail (frozen-inputs: missing_grad) -> pass\n" in forward.stdout
    assert "broke\n  frozen_inputs.py: pass -> fail (frozen-inputs: missing_grad)\n" in back.stdout
    assert "in 1 case: reentrant, fp32" in back.stdout
    assert gradparity("diff", whole.folder, tmp_path / "absent").returncode == 2


def test_a_stored_run_renders_to_the_same_files(whole, tmp_path):
    for name in ["html", "markdown", "junit", "json"]:
        assert gradparity("report", whole.folder, "--format", name, "--out", tmp_path).returncode == 0
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert len(files) == 4 + 2 * len(SUITE) + len(list(whole.folder.glob("scripts/*")))
    for file in files:
        assert (tmp_path / file).read_bytes() == (whole.folder / file).read_bytes(), file


def test_a_message_stays_text_when_the_markdown_is_rendered(whole):
    for name in ["markdown", "compatibility"]:
        page = gradparity("report", whole.folder, "--format", name).stdout
        assert "no &lt;b&gt;data&lt;/b&gt; | here" in MarkdownIt().enable("table").render(page)


def test_what_gradparity_writes_fits_the_schemas(project, whole, shards):
    for path in [*whole.folder.rglob("*.json"), shards[0] / "report.json"]:
        validate(load(path), "report")
    validate(load(project / "ci" / "expectations.json"), "expectations")


def test_the_samples_the_examples_and_the_manual_fit_the_schemas():
    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "formats.md").read_text(), re.DOTALL)
    for kind, block in zip(["report", "suite", "expectations"], blocks, strict=True):
        validate(json.loads(block), kind)
        validate(load(SAMPLES / f"{kind}-1.json"), kind)
    validate(load(SAMPLES / "expectations-2.json"), "expectations")
    for kind in ["suite", "expectations"]:
        validate(load(EXAMPLE / f"{kind}.json"), kind)


@pytest.mark.parametrize(
    "arguments", [["report", "new.json"], ["run", "new.json"], ["run", "hf:llama", "--expect", "new.json"]]
)
def test_a_newer_schema_is_refused_in_one_line(tmp_path, arguments):
    (tmp_path / "new.json").write_text('{"schema": 3}')
    done = gradparity(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    newest = 2 if "--expect" in arguments else 1
    assert line.endswith(f"it has schema 3, and this gradparity reads up to {newest}: upgrade gradparity")


def test_the_example_installs_what_a_build_from_source_needs():
    workflow = yaml.safe_load((EXAMPLE / "github-actions.yml").read_text())
    for_development = re.compile("ccache|python3-.*|libg(test|mock)-dev|libbenchmark-dev")
    needed = [
        name
        for name in (ROOT / "apt-packages.txt").read_text().split()
        if not for_development.fullmatch(name)
    ]
    assert workflow["env"]["BUILD_PACKAGES"].split() == ["g++-16", *needed]
    for job in workflow["jobs"].values():
        commands = [step["run"] for step in job["steps"] if "run" in step]
        assert "$BUILD_PACKAGES" in commands[0] and commands[1].startswith("pip install")
