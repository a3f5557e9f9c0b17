"""What plain PyTorch says about a transformers subject. Only the model and its batches are ours.

    python tests/e2e/plain.py REPORT_FOLDER

confirms each distinct failure of a run, and exits with 1 if it cannot.
"""

import copy
import json
import sys
import traceback
from pathlib import Path

import peft
import torch
from harness import EXECUTABLE
from torch.utils.checkpoint import CheckpointFunction

sys.path.insert(0, str(EXECUTABLE.parents[2]))
from gradparity import hf

REENTRY = CheckpointFunction.backward.__code__
TYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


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


def train(model, batches, mode, checkpointing):
    """Two steps. The losses, gradients and state after each, and what ran during backward."""
    model, results, calls, nodes = copy.deepcopy(model), {}, [], set()
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": mode["checkpoint"] == "reentrant"})

    def count(*_):
        calls.append(torch._C._current_graph_task_id() != -1)
        # At 60 levels autograd starts threads, and no fork of this process could run a backward.
        levels = sum(frame.f_code is REENTRY for frame, _ in traceback.walk_stack(None))
        assert levels < 30, "the backward does not end"

    for module in model.modules():
        module.register_forward_pre_hook(count)
    for seed in (torch.manual_seed, sys.modules["random"].seed, sys.modules["numpy"].random.seed):
        seed(1)
    for step in range(2):
        model.zero_grad()
        with torch.autocast("cpu", TYPES[mode["precision"]], enabled=mode["precision"] != "fp32"):
            results["loss", step, ""] = loss = loss_of(model(**copy.deepcopy(batches[step])))
            waiting = [loss.grad_fn]
            while waiting:
                if (node := waiting.pop()) is not None and node not in nodes:
                    nodes.add(node)
                    waiting += [after for after, _ in node.next_functions]
            if mode["backward"] == "inside":
                loss.backward()
        if mode["backward"] == "outside":
            loss.backward()
        for name, one in model.named_parameters():
            if one.grad is not None:
                results["grad", step, name] = one.grad.to_dense()
        results |= {("state", step, name): one.clone() for name, one in model.named_buffers()}
    return results, any(calls), any("CheckpointFunction" in node.name() for node in nodes)


def compare(subject, mode):
    """The kinds of fault that are plain to see, and for some the names of their tensors."""
    torch.manual_seed(0)
    built = hf.load(subject, full_size=False, pretrained=False, trust_remote_code=False)
    model = with_adapters(built.model, built.batches[0]) if mode["tuning"] == "lora" else built.model
    control, _, _ = train(model, built.batches, mode, False)
    try:
        run, recomputed, reentrant = train(model, built.batches, mode, True)
    except Exception as error:
        return {"crash": {str(error)}}
    largest = max(one.norm() for key, one in control.items() if key[0] == "grad")
    margin = 1e-4 if mode["precision"] == "fp32" else 0.1
    found = {}
    for key in control.keys() | run.keys():
        if key not in run:
            found.setdefault("missing_grad", set()).add(key[2])
            continue
        ours, theirs = control.get(key, torch.tensor(torch.nan)).double(), run[key].double()
        floor = 1e-7 * largest if key[0] == "grad" else 0
        if not (ours.equal(theirs) or (ours - theirs).norm() <= margin * ours.norm() + floor):
            kind = {"loss": "wrong_loss", "grad": "wrong_grad", "state": "state_drift"}[key[0]]
            found.setdefault(kind, set()).add(key[2])
    if not recomputed:
        found["ineffective"] = set()
    if recomputed and reentrant != (mode["checkpoint"] == "reentrant"):
        found["mode_ignored"] = set()
    return found


def confirm(report):
    """One case for each model, flavour, tuning and set of causes."""
    unconfirmed = 0
    for model in report["models"]:
        distinct = {}
        for case in model["cases"]:
            causes = frozenset(finding["cause"] for finding in case["findings"])
            if causes:
                distinct.setdefault((case["mode"]["checkpoint"], case["mode"]["tuning"], causes), case)
        for case in distinct.values():
            claimed = {finding["kind"] for finding in case["findings"]}
            try:
                seen = set(compare(model["subject"], case["mode"]))
            except Exception as error:
                seen = {f"the control raises {error!r:.100}"}
            unconfirmed += not claimed & seen
            print(
                "confirmed" if claimed & seen else "UNCONFIRMED", case["reproduce"], claimed, seen, flush=True
            )
    return unconfirmed


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(1 if confirm(json.loads(Path(sys.argv[1], "report.json").read_text())) else 0)
