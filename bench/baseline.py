"""The usual way to test checkpointing, as a pytest file. commands.py times it beside gradparity.

It reads the shrunk configs and batches that commands.py has stored in BENCH_MODELS, and adds the CPU
time of its bare steps to a file there.
"""

import copy
import itertools
import os
import time
from pathlib import Path
from typing import Any

import peft
import pytest
import torch

FOLDER = Path(os.environ["BENCH_MODELS"])
AUTOCAST = [("fp32", "outside"), ("bf16", "outside"), ("bf16", "inside")]
CASES = list(itertools.product([True, False], AUTOCAST, ["full", "lora"]))
torch.set_num_threads(1)


def gradients(stored: Any, autocast: tuple[str, str], tuning: str, reentrant: bool | None) -> list[Any]:
    cls, config, batches = stored
    torch.manual_seed(0)
    model = cls(copy.deepcopy(config)).train()
    if tuning == "lora":
        peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False))
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    results = []
    start = time.process_time()
    for batch in batches:
        model.zero_grad()
        with torch.autocast("cpu", enabled=autocast[0] == "bf16"):
            loss = model(**batch).loss
            if autocast[1] == "inside":
                loss.backward()
        if autocast[1] == "outside":
            loss.backward()
        results.append([loss, *(parameter.grad for parameter in model.parameters())])
    with (FOLDER / "steps.txt").open("a") as file:
        print(time.process_time() - start, file=file)
    return results


@pytest.mark.parametrize(("reentrant", "autocast", "tuning"), CASES)
@pytest.mark.parametrize("name", os.environ["BENCH_NAMES"].split())
def test_parity(name: str, reentrant: bool, autocast: tuple[str, str], tuning: str) -> None:
    stored = torch.load(FOLDER / f"{name}.pt", weights_only=False)
    control = gradients(stored, autocast, tuning, None)
    torch.testing.assert_close(gradients(stored, autocast, tuning, reentrant), control, rtol=0.05, atol=0.01)
