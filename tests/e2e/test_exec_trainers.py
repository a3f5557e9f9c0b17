"""`gradparity exec` on a plain loop and on the real trainers."""

import pytest
from commands import assert_fails, assert_passes, contents, execute, project, runs_of

WRONG_MASKS = {"wrong_grad", "wrong_loss", "state_drift"}


@pytest.mark.parametrize(
    "command",
    [
        "python plain_loop.py",
        "python -m plain_loop --reentrant",
        "python plain_loop.py --scaler",
        "python plain_loop.py --scaler --fused",
        "python with_lightning.py",
        "python with_lightning.py --ddp",
        "python trl_dpo.py",
        "accelerate launch with_accelerate.py",
    ],
)
def test_a_healthy_command_passes_in_two_runs_and_leaves_no_file(tmp_path, command):
    folder = project(tmp_path)
    before = contents(folder)
    result = execute(folder, *command.split())
    assert_passes(result)
    assert (result.case()["cleared"], runs_of(result)) == ("equal bits", 2)
    assert result.case()["reproduce"] == f"gradparity exec -- {command}"
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "cause", "kinds"),
    [
        ("python plain_loop.py --fault rng", "rng-not-replayed", WRONG_MASKS),
        # Clipping spreads the missing gradients to the others.
        ("python plain_loop.py --fault frozen", "frozen-inputs", {"missing_grad", "wrong_grad"}),
        ("python with_lightning.py --bad", "state-mutated", {"state_drift"}),
        ("python trl_dpo.py --bad", "rng-not-replayed", WRONG_MASKS),
        ("accelerate launch with_accelerate.py --bad", "frozen-inputs", {"missing_grad"}),
    ],
)
def test_a_fault_gets_its_cause_and_a_verified_remedy(tmp_path, command, cause, kinds):
    assert_fails(execute(project(tmp_path), *command.split()), cause, kinds)


def test_sums_in_another_order_pass_as_rounding_despite_adam_and_clipping(tmp_path):
    result = execute(project(tmp_path), "python", "plain_loop.py", "--fault", "shared", flags=["--steps", 6])
    assert_passes(result)
    experiments = [measurement["experiment"] for measurement in result.case()["experiments"]]
    assert experiments == ["float64", "equal-recomputation", "own-rounding"]
