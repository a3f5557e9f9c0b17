"""`gradparity exec` on ranks that the command's own launcher starts."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import TORCHRUN, assert_fails, assert_passes, execute, project, runs_of

WRONG_MASKS = {"wrong_grad", "wrong_loss", "state_drift"}


@pytest.mark.parametrize(
    "script",
    [
        *(f"sharded.py {wrapper}" for wrapper in ("ddp", "fsdp1", "fsdp2", "tp", "pipeline")),
        "zero.py 2",
        "zero.py 3",
    ],
)
def test_healthy_ranks_pass_in_two_runs(tmp_path, script):
    result = execute(project(tmp_path), *TORCHRUN, *script.split())
    assert_passes(result)
    assert runs_of(result) == 2


@pytest.mark.parametrize(
    ("script", "cause", "kinds"),
    [
        ("sharded.py ddp shared", "reduced-twice", {"crash"}),
        ("sharded.py fsdp2 rng", "rng-not-replayed", WRONG_MASKS),
        ("sharded.py pipeline rng", "rng-not-replayed", WRONG_MASKS),
        # In ZeRO's flat partitions the missing gradients are zeros.
        ("zero.py 2 frozen", "frozen-inputs", {"missing_grad", "wrong_grad"}),
    ],
)
def test_a_fault_under_a_wrapper_gets_its_cause(tmp_path, script, cause, kinds):
    assert_fails(execute(project(tmp_path), *TORCHRUN, *script.split()), cause, kinds)


def on_two_machines(tmp_path, *script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torchrun", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port]

    def on_machine(node):
        folder = project(tmp_path / str(node))
        return execute(folder, *launcher, "--node-rank", node, *script, flags=["--timeout", 120])

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(on_machine, [0, 1]))


def test_each_machine_runs_exec_and_all_pass(tmp_path):
    for result in on_two_machines(tmp_path, "sharded.py", "fsdp2"):
        assert_passes(result)


def test_a_fault_on_one_machine_fails_on_all(tmp_path):
    for result in on_two_machines(tmp_path, "sharded.py", "pipeline", "rng"):
        assert_fails(result, "rng-not-replayed", WRONG_MASKS)
