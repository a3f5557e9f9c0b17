"""No probe changes a gradient: a traced trial gives the very bits of plain PyTorch."""

import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from itertools import product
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


def blank(cls, **members):
    return cls(**{**{field.name: "" for field in fields(cls)}, **members})


def traced(reentrant, precision, tracing):
    from gradparity.common.trial import Options, Rank, Trial

    from gradparity.common.subject import Subject
    from gradparity.session import Session

    model, inputs = built()
    axes = {"precision": precision, "backward": "outside", "parallel": "none", "step": "single"}
    variant = {"checkpoint": "reentrant" if reentrant else "non-reentrant", "reentrant": reentrant}
    watched = ["model.checkpointing"] if tracing == "full" else []
    trial = blank(
        Trial,
        **axes,
        **variant,
        checkpointing=True,
        enables=True,
        tracing=tracing,
        only_region=-1,
        watched=watched,
    )
    recorder = MagicMock()
    recorder.accumulated.return_value = None
    rank, options = blank(Rank, index=0), blank(Options, device="cpu", seed=0)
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
