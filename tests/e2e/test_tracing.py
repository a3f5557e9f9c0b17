"""No probe changes a gradient: a traced trial gives the very bits of plain PyTorch."""

import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from harness import EXECUTABLE, ROOT

sys.path.insert(0, str(EXECUTABLE.parents[2]))

MODES = list(product([True, False], ["fp32", "bf16"]))


def built():
    torch.manual_seed(0)
    return runpy.run_path(str(ROOT / "examples" / "model.py"))["build"]()


def loss(model, batch):
    return model(**batch).float().square().mean()


def plain(reentrant, precision):
    model, inputs = built()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=precision == "bf16"):
        value = loss(model, inputs)
    value.backward()
    return [parameter.grad for parameter in model.parameters()]


def traced(reentrant, precision, tracing):
    from gradparity._engine import Trial

    from gradparity.common.subject import Subject
    from gradparity.session import Session

    model, inputs = built()
    members = {name: "" for name in dir(Trial) if not name.startswith("_")} | {
        "checkpoint": "reentrant" if reentrant else "non-reentrant",
        "precision": precision,
        "backward": "outside",
        "parallel": "none",
        "compile": "off",
        "number_format": SimpleNamespace(autocast_bits=8 * (precision == "bf16"), dtype="bfloat16"),
        "variant": SimpleNamespace(reentrant=reentrant, keeps_results=False),
        "layout": SimpleNamespace(disabling=SimpleNamespace(saved_tensor_hooks_off=False)),
        "backward_pass": SimpleNamespace(inside_autocast=False, other_thread=False),
        "checkpointing": True,
        "enables": True,
        "tracing": tracing,
        "traces_gradients": tracing == "full",
        "watched": ["model.checkpointing"] if tracing == "full" else [],
        "has": lambda intervention: False,
        "bypasses": lambda region: False,
    }
    trial = SimpleNamespace(**members)
    recorder = MagicMock()
    recorder.accumulated.return_value = None
    rank, options = (
        SimpleNamespace(index=0, store="", builds_subject=False),
        SimpleNamespace(device="cpu", seed=0),
    )
    Session(Subject(model, [inputs], loss), model, trial, rank, options, recorder).train([0], 1.0, True)
    assert (recorder.op.call_count > 50) == (tracing != "off")
    return [parameter.grad for parameter in model.parameters()]


def differing():
    from gradparity.probes import interpose

    torch.set_num_threads(1)
    references = {mode: plain(*mode) for mode in MODES}
    interpose.install()
    return [
        (*mode, tracing)
        for mode, tracing in product(MODES, ["off", "outputs", "full"])
        if not all(map(torch.equal, references[mode], traced(*mode, tracing)))
    ]


def test_tracing_changes_no_gradient():
    # In a process of its own, since the probes change torch for good.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(differing).result() == []
