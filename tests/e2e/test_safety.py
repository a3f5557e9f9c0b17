"""A default run opens nothing to the network and tells no secret."""

import pytest
from harness import run

# Each rank notes the addresses on which its process listens or is connected.
SUBJECT = """
import os
from gradparity.sample import build as plain

def note(module, args):
    links = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    own = {os.readlink(link) for link in links if os.path.exists(link)}
    for table in ("tcp", "tcp6"):
        if os.path.exists(f"/proc/self/net/{table}"):
            for line in open(f"/proc/self/net/{table}").readlines()[1:]:
                if f"socket:[{line.split()[9]}]" in own:
                    print("socket on", line.split()[1].partition(":")[0])

def build():
    model, inputs = plain()
    model.register_forward_pre_hook(note)
    return model, inputs
"""
LOOPBACK = {"0100007F", "00000000000000000000000001000000"}
SECRET = "hf_notARealToken0123456789"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safety")
    (folder / "model.py").write_text(SUBJECT)
    flags = ["--precision", "fp32", "--tuning", "full"]
    return run(folder / "out", folder / "model.py", *flags, env={"HF_TOKEN": SECRET})


def addresses(cases):
    return {line.split()[-1] for case in cases for line in case["output"].splitlines() if "socket on" in line}


def test_ranks_use_loopback_alone_and_one_process_uses_no_socket(result):
    assert set() < addresses(result.cases(parallel="ddp")) <= LOOPBACK
    assert addresses(result.cases(parallel="none")) == set()


def test_no_file_holds_the_environment(result):
    files = [path for path in result.folder.rglob("*") if path.is_file()]
    assert len(files) == 7
    assert not [path for path in files if SECRET in path.read_text()]
