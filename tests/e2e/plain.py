"""What plain PyTorch says about a transformers subject. Only the model and its batches are ours.

    python tests/e2e/plain.py REPORT_FOLDER

confirms each failed case of a run by its exact kinds of finding, and exits with 1 if it cannot.
"""

import copy
import functools
import json
import multiprocessing
import os
import random
import resource
import sys
import traceback
from pathlib import Path

import numpy as np
import peft
import torch
from harness import EXECUTABLE
from torch.utils.checkpoint import CheckpointFunction

sys.path.insert(0, str(EXECUTABLE.parents[2]))
from gradparity.subjects import hf

TYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
# The relative errors that fp32's rounding stays below in these small models.
MARGINS = {"loss": 1e-6, "grad": 1e-4, "state": 1e-5}
# A gradient that should be zero, as before a batch norm, is rounding up to this share of the largest.
ZERO = 2e-6


def loss_of(output):
    if getattr(output, "loss", None) is not None:
        return output.loss.sum()
    kept = {key: one for key, one in output.items() if key != "mems"} if hasattr(output, "items") else output
    leaves = [one for one in torch.utils._pytree.tree_leaves(kept) if torch.is_tensor(one)]
    leaves = [one.float().nan_to_num(0, 0, 0).flatten() for one in leaves if one.is_floating_point()]
    return sum((one * torch.arange(len(one)).sin()).sum() for one in leaves)


def with_adapters(model, batch):
    called = {}
    probe = copy.deepcopy(model)
    for name, module in probe.named_modules():
        module.register_forward_hook(lambda module, *_, name=name: called.update({name: module}))
    probe(**copy.deepcopy(batch))
    head = probe.get_output_embeddings()
    names = [n for n, m in called.items() if type(m).__name__ in ("Linear", "Conv1D") and m is not head]
    if len(names) < 2:
        names = [n for n, m in called.items() if isinstance(m, torch.nn.Linear) and m is not head]
    if len(names) < 2:
        names += [n for n, m in called.items() if type(m).__name__ in ("Conv1d", "Conv2d") and m.groups == 1]
    peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="|".join(names), init_lora_weights=False))
    return model


def state_of(model):
    """Buffers, the numbers and tensors among plain attributes, and the generators."""
    found = {name: buffer.clone() for name, buffer in model.named_buffers()}
    for path, module in model.named_modules():
        for key, value in vars(module).items():
            if torch.is_tensor(value) or type(value) in (int, float):
                found[f"{path}.{key}"] = torch.as_tensor(value).detach().clone()
    found["torch"] = torch.get_rng_state()
    found["random"] = torch.tensor(random.getstate()[1])
    found["numpy"] = torch.tensor([*np.random.get_state()[1].tolist(), np.random.get_state()[2]])
    return found


def move_weights(model):
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.02 * torch.rand(weight.shape, generator=generator) * weight.where(weight != 0, 1)


def train(model, batches, precision, backward, checkpoint):
    """Two steps. The losses, gradients and state after each, what was recomputed, and any exception."""
    model, results, facts = copy.deepcopy(model), {}, {"recomputed": False, "reentrant": False}

    def count(*_):
        facts["recomputed"] |= torch._C._current_graph_task_id() != -1
        stack = [frame.f_code for frame, _ in traceback.walk_stack(None)]
        facts["reentrant"] |= CheckpointFunction.forward.__code__ in stack
        # At 60 levels autograd starts threads, and no fork of this process could run a backward.
        assert stack.count(CheckpointFunction.backward.__code__) < 30, "the backward does not end"

    for module in model.modules():
        module.register_forward_pre_hook(count)
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(1)
    try:
        if checkpoint:
            model.gradient_checkpointing_enable({"use_reentrant": checkpoint == "reentrant"})
        for step in range(2):
            model.zero_grad()
            with torch.autocast("cpu", TYPES[precision], enabled=precision != "fp32"):
                loss = loss_of(model(**copy.deepcopy(batches[step])))
                if backward == "inside":
                    loss.backward()
            if backward == "outside":
                loss.backward()
            results["loss", step, ""] = loss.detach()
            for name, weight in model.named_parameters():
                if weight.grad is not None:
                    results["grad", step, name] = weight.grad.to_dense()
            results |= {("state", step, name): value for name, value in state_of(model).items()}
            move_weights(model)
    except Exception as error:
        if not checkpoint:
            raise
        facts["error"] = error
    return results, facts


@functools.lru_cache(2)
def built(subject, tuning):
    torch.manual_seed(0)
    loaded = hf.load(subject, full_size=False, pretrained=False, trust_remote_code=False)
    return with_adapters(
        loaded.model, loaded.batches[0]
    ) if tuning == "lora" else loaded.model, loaded.batches


@functools.lru_cache(8)
def trained(subject, tuning, *mode):
    return train(*built(subject, tuning), *mode)


def numbers(tensor):
    return (
        (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().nan_to_num(1e30, 1e30, -1e30)
    )


def differences(subject, tuning, precision, backward, checkpoint):
    """By kind, the names of the tensors that differ by more than rounding, in the steps that ran."""
    control, _ = trained(subject, tuning, precision, backward, None)
    run, _ = trained(subject, tuning, precision, backward, checkpoint)
    exact, _ = trained(subject, tuning, "fp32", "outside", None)
    # Rounding in 16 bits hides small faults, so those that are plain in fp32 count if they differ at all.
    in_fp32 = {} if precision == "fp32" else differences(subject, tuning, "fp32", "outside", checkpoint)
    largest = max(value.norm() for key, value in exact.items() if key[0] == "grad")
    # In 16 bits, the control's distance from fp32 shows how large its rounding is.
    rounding = {
        key: (numbers(value) - numbers(exact[key])).norm()
        for key, value in control.items()
        if key in exact and exact[key].shape == value.shape
    }
    # A tensor with not one right bit in some step is all rounding, of which each step is a single sample.
    all_rounding = {(key[0], key[2]) for key in rounding if rounding[key] > numbers(control[key]).norm() / 2}
    found = {}
    for key in control.keys() | run.keys():
        role, step, name = key
        if ("loss", step, "") not in run:
            continue
        if role == "grad" and key not in run:
            found.setdefault("missing_grad", set()).add(name)
            continue
        kind = {"loss": "wrong_loss", "grad": "wrong_grad", "state": "state_drift"}[role]
        if key not in control or key not in run or control[key].shape != run[key].shape:
            found.setdefault(kind, set()).add(name)
            continue
        ours, theirs = numbers(control[key]), numbers(run[key])
        allowed = MARGINS[role] * ours.norm() + (ZERO * largest if role == "grad" else 0)
        if key in rounding:
            # One step may come close to fp32 by chance.
            own = max(rounding.get((role, each, name), 0) for each in range(2))
            allowed += torch.inf if (role, name) in all_rounding else 4 * own
        if (ours - theirs).norm() > (0 if name in in_fp32.get(kind, ()) else allowed):
            found.setdefault(kind, set()).add(name)
    if not found.get("wrong_grad", set()) - found.get("missing_grad", set()):
        found.pop("wrong_grad", None)
    return found


def compare(subject, mode):
    """The kinds of fault that are plain to see, and for some the names of their tensors."""
    axes = [mode[axis] for axis in ("tuning", "precision", "backward", "checkpoint")]
    found, facts = differences(subject, *axes), trained(subject, *axes)[1]
    if "error" in facts:
        found["crash"] = {str(facts["error"])}
    elif not facts["recomputed"] and "missing_grad" not in found:
        found["ineffective"] = set()
    if (facts["recomputed"] or facts["reentrant"]) and facts["reentrant"] != (
        mode["checkpoint"] == "reentrant"
    ):
        found["mode_ignored"] = set()
    return found


def confirm(model):
    """For each failed case of one model, whether plain PyTorch finds exactly its kinds."""
    verdicts = []
    for case in model["cases"]:
        if case["status"] != "fail":
            continue
        claimed = {finding["kind"] for finding in case["findings"]}
        try:
            seen = set(compare(model["subject"], case["mode"]))
        except Exception as error:
            seen = {f"the control raises {error!r:.100}"}
        verdicts.append(claimed == seen)
        if claimed != seen:
            print("UNCONFIRMED", case["reproduce"], sorted(claimed), sorted(seen), flush=True)
    return verdicts


if __name__ == "__main__":
    torch.set_num_threads(1)
    # A reentrant backward can be endless.
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    report = json.loads(Path(sys.argv[1], "report.json").read_text())
    failed = [model for model in report["models"] if model["status"] == "fail"]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        verdicts = [verdict for some in pool.imap_unordered(confirm, failed) for verdict in some]
    print(f"{sum(verdicts)} of {len(verdicts)} failed cases are confirmed, in {len(failed)} models")
    sys.exit(0 if all(verdicts) else 1)
