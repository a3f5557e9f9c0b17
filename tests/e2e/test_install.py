"""Builds the wheel, and uses it from fresh environments outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from harness import FP32, ROOT, SUBJECTS

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+")


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False, **options)


def output(*command, **options):
    done = call(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # With the compiler and the depth of ./dev's build folder, ccache has every object already.
    cached = {
        "CXX": "c++",
        "CCACHE_BASEDIR": str(ROOT),
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        "CMAKE_BUILD_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0))),
    }
    with tempfile.TemporaryDirectory(prefix="build-wheel-", dir=ROOT) as build:
        flags = ["--no-deps", "--no-build-isolation", f"--config-settings=build-dir={build}"]
        output(*PIP, "wheel", *flags, "--wheel-dir", folder, ROOT, env={**cached, **os.environ})
    (built,) = folder.glob("*.whl")
    return built


class Environment:
    """It is never activated, and none of this process's Python settings reach it."""

    def __init__(self, folder, wheel):
        self.folder = folder
        self.python = folder / "env é" / "bin" / "python"
        self.command = self.python.with_name("gradparity")
        self.variables = {"PATH": os.defpath, "HOME": str(folder)}
        output(sys.executable, "-m", "venv", "--without-pip", self.python.parents[1])
        output(*PIP, "--python", self.python, "install", "--no-index", "--no-deps", wheel)
        (self.site,) = self.python.parents[1].glob("lib/python*/site-packages")

    def call(self, *command):
        return call(*command, cwd=self.folder, env=self.variables)


@pytest.fixture(scope="module")
def bare(tmp_path_factory, wheel):
    return Environment(tmp_path_factory.mktemp("bare"), wheel)


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory, wheel):
    made = Environment(tmp_path_factory.mktemp("with torch"), wheel)
    (made.site / "torch.pth").write_text(sysconfig.get_path("purelib") + "\n")
    for name in ("frozen_inputs.py", "healthy_dropout.py"):
        shutil.copy(SUBJECTS / name, made.folder)
    return made


def test_the_wheel_asks_for_no_torch_and_has_its_licences(wheel, bare):
    with zipfile.ZipFile(wheel) as archive:
        (path,) = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        metadata = message_from_bytes(archive.read(path))
        licences = {Path(name).name for name in archive.namelist() if ".dist-info/licenses/" in name}
    assert [one for one in metadata.get_all("Requires-Dist") if "extra ==" not in one] == [
        "numpy",
        "cloudpickle",
    ]
    assert {"transformers", "peft", "deepspeed"} <= set(metadata.get_all("Provides-Extra"))
    assert licences == {"LICENSE", "THIRD_PARTY_LICENSES"}
    assert bare.call(bare.command, "--version").stdout == f"gradparity {metadata['Version']}\n"


def test_it_has_every_file_of_the_built_package(bare):
    built = ROOT / "build" / "package" / "gradparity"
    # The stubs are only for mypy.
    names = {path.name for path in built.iterdir() if path.exists() and path.suffix != ".pyi"}
    assert "host.py" in names
    assert names <= {one.name for one in (bare.site / "gradparity").iterdir()}


def test_it_takes_only_the_c_and_cpp_runtimes_from_the_system(bare):
    package = bare.site / "gradparity"
    binaries = [package / "bin" / "gradparity", *package.glob("*.so")]
    assert len(binaries) >= 3
    for binary in binaries:
        needs = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", bare.call("ldd", binary).stdout, re.M))
        assert "libc.so.6" in needs
        outside = [name for name, path in needs.items() if not Path(path).resolve().is_relative_to(package)]
        assert [name for name in outside if not SYSTEM_LIBRARY.fullmatch(name)] == []


def test_it_also_works_through_a_link(bare):
    link = bare.folder / "link"
    link.symlink_to(bare.command)
    assert "Usage: gradparity" in bare.call(link, "--help").stdout


def test_without_torch_it_says_so(bare):
    done = bare.call(bare.command, "run", SUBJECTS / "healthy_dropout.py")
    assert done.returncode == 2
    assert str(bare.python) in done.stderr
    assert "torch is not installed there" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_install_into_a_plain_folder_finds_its_package(wheel, tmp_path):
    output(*PIP, "install", "--no-index", "--no-deps", "--target", tmp_path, wheel)
    assert output(tmp_path / "bin" / "gradparity", "--version").startswith("gradparity ")


def test_the_command_judges_with_its_own_environment(with_torch):
    done = with_torch.call(with_torch.command, "run", "frozen_inputs.py", "healthy_dropout.py", *FP32)
    assert done.returncode == 1, done.stderr
    frozen, healthy = json.loads((with_torch.folder / "gradparity-report/report.json").read_text())["models"]
    assert {one["cause"] for case in frozen["cases"] for one in case["findings"]} == {"frozen-inputs"}
    assert [case["status"] for case in healthy["cases"]] == ["pass", "pass"]


def test_it_checks_a_training_command(with_torch):
    script = ROOT / "tests" / "scripts" / "plain_loop.py"
    done = with_torch.call(with_torch.command, "exec", "--", with_torch.python, script)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_python_api_works(with_torch):
    program = (
        "import gradparity; print(gradparity.__file__);"
        "gradparity.assert_parity('healthy_dropout.py', precision='fp32', parallel='none', tuning='full')"
    )
    done = with_torch.call(with_torch.python, "-c", program)
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()).is_relative_to(with_torch.site)
