"""The options of the parts. run.py starts them."""

import subprocess
import sys
from importlib import metadata

import pytest


def pytest_addoption(parser):
    parser.addoption("--device")
    parser.addoption("--jobs", type=int)


def pytest_report_header(config):
    # In a process of its own, so that this one starts no GPU.
    ask = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    name = "a CPU"
    if config.option.device == "cuda":
        name = subprocess.check_output([sys.executable, "-c", ask], text=True).strip()
    if not name:
        pytest.exit("torch finds no GPU; --device cpu runs the parts without one", 2)
    return f"{name}, torch {metadata.version('torch')}, transformers {metadata.version('transformers')}"


def pytest_runtest_logreport(report):
    """At once, since a part may be cut short."""
    if report.failed:
        print(f"\n{getattr(report.longrepr, 'reprcrash', report.longrepr)}")


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.option.device


@pytest.fixture(scope="session")
def jobs(pytestconfig):
    return pytestconfig.option.jobs


@pytest.fixture(scope="session")
def on_device(device, jobs):
    return ["--device", device, "--jobs", jobs]


@pytest.fixture(scope="session")
def gpu(device):
    if device != "cuda":
        pytest.skip("it needs a GPU")
