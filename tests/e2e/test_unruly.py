"""A subject that misbehaves costs only its own cases."""

from xml.etree import ElementTree

import pytest
from harness import FP32, SUBJECTS, alive, kinds, not_passing, run, wait_until

FILE = SUBJECTS / "more" / "unruly.py"
CRASHES = {
    "raises": "RuntimeError: no <b>way</b>",
    "exits": "SystemExit",
    "exits_at_once": "exit status 0",
    "aborts": "signal 6",
    "segfaults": "signal 11",
    "hangs": "no result after 8",
    "wants_too_much_memory": "allocate",
    "changes_settings": "TypeError",
}
HARMLESS = [
    "always_floods",
    "always_reads_input",
    "always_changes_directory",
    "always_starts_workers",
    "calm",
]
ERRORS = {
    "always_raises": "even without checkpointing",
    "build_raises": "cannot be built: RuntimeError",
    "build_aborts": "signal 6",
    "build_hangs": "no result after 8",
}
DOUBTS = {"always_unseeded": "differs from itself", "always_zero": "no gradient carries a signal"}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    subjects = [f"{FILE}:{name}" for name in [*ERRORS, *CRASHES, *DOUBTS, *HARMLESS]]
    flags = [*FP32, "--checkpoint", "non-reentrant,reentrant", "--timeout", 8]
    return run(folder / "out", *subjects, *flags, env={"CHILDREN": str(folder / "children")})


@pytest.mark.parametrize(("name", "words"), CRASHES.items())
def test_a_crash_fails_its_case_and_spares_the_next(result, name, words):
    case = result.case(f":{name}", checkpoint="non-reentrant")
    assert kinds(case) == {"crash"}
    assert words in case["findings"][0]["message"]
    assert not_passing(result.cases(f":{name}", checkpoint="reentrant")) == []


@pytest.mark.parametrize("name", HARMLESS)
def test_a_rude_but_healthy_subject_passes(result, name):
    assert not_passing(result.cases(f":{name}")) == []


@pytest.mark.parametrize(("name", "words"), ERRORS.items())
def test_a_subject_that_cannot_run_is_an_error_with_the_reason(result, name, words):
    for case in result.cases(f":{name}"):
        assert case["status"] == "error"
        assert words in case["reason"]


@pytest.mark.parametrize(("name", "words"), DOUBTS.items())
def test_a_case_that_shows_nothing_is_inconclusive(result, name, words):
    for case in result.cases(f":{name}"):
        assert case["status"] == "inconclusive"
        assert words in case["reason"]


def test_output_is_kept_at_both_ends_and_stays_off_the_terminal(result):
    output = result.case(":always_floods", checkpoint="reentrant")["output"]
    assert output.startswith("first words")
    assert output.endswith("last words\n")
    assert len(output) < 40_000
    assert "xxxx" not in result.stdout + result.stderr
    assert "about to abort" in result.model(":build_aborts")["output"]
    assert "read ''" in result.case(":always_reads_input", checkpoint="reentrant")["output"]


def test_its_messages_stay_text(result):
    assert "\x1b" not in result.stdout + result.stderr
    assert "no <b>way</b>" in "".join(ElementTree.parse(result.folder / "junit.xml").getroot().itertext())


def test_no_child_of_a_subject_outlives_the_run(result):
    children = (result.folder.parent / "children").read_text().split()
    assert children
    wait_until(lambda: not any(map(alive, children)), 10)


def test_an_exception_in_build_shows_its_file_and_line(result):
    line = FILE.read_text().splitlines().index("def refuse():") + 2
    for case in result.cases(":build_raises"):
        assert case["reason"].endswith(f"(at unruly.py:{line})")
