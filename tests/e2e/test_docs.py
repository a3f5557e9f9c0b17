"""The manual's commands, examples and links are real."""

import re
import shlex
import subprocess
import sys

import pytest
from harness import EXECUTABLE, ROOT, environment, gradparity

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
AXES = ["--checkpoint", "--precision", "--backward", "--tuning", "--parallel", "--step"]


def commands(page):
    """The arguments of each gradparity command in a block of code."""
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(
        r"^(?: {4}|\$ )\s*(?:gradparity|\./dev) ((?:run|exec|list|port|report|merge|diff) .*)", text, re.M
    )
    return [shlex.split(line.split(" > ")[0], comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_flags_and_axis_values_exist(page):
    for link in re.findall(r"\]\((?!http)([^)#\s]+)[)#]", page.read_text()):
        assert (page.parent / link).exists(), link
    for words in commands(page):
        assert gradparity(words[0], "--help", *words[1:]).returncode == 0, words
        axes = [word for pair in zip(words, words[1:]) if pair[0] in AXES for word in pair]  # noqa: RUF007
        assert gradparity("list", *axes).returncode == 0, words


def test_the_readme_shows_real_output(tmp_path):
    command, shown = re.search(r"```\n\$ gradparity (.*?)\n(.*?)```", PAGES[0].read_text(), re.S).groups()
    done = gradparity(*shlex.split(command), cwd=tmp_path)
    assert done.returncode == 1
    for line in shown.splitlines():
        assert line.strip().removeprefix("...") in done.stdout


def test_the_pytest_example_passes(tmp_path):
    page = (ROOT / "docs" / "your-model.md").read_text()
    (tmp_path / "test_example.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    path = f"{EXECUTABLE.parents[2]}:{ROOT / 'examples'}"
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(PYTHONPATH=path), capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
