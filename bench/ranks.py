"""Times a DDP case beside a fresh torchrun that makes the same check in plain PyTorch."""

import copy
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from timing import GRADPARITY, seconds

RANKS = 2


def plain_check(stored: str) -> None:
    """On each rank: two steps of the control and two with checkpointing, and equal gradients."""
    cls, config, batches = torch.load(stored, weights_only=False)
    dist.init_process_group("gloo")
    sides = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        model = cls(copy.deepcopy(config)).train()
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        wrapped, gradients = torch.nn.parallel.DistributedDataParallel(model), []
        for batch in batches[dist.get_rank() :: RANKS]:
            model.zero_grad()
            wrapped(**batch).loss.backward()
            gradients.append([parameter.grad.clone() for parameter in model.parameters()])
        sides.append(gradients)
    torch.testing.assert_close(*sides)
    dist.destroy_process_group()


def main(folder: Path) -> None:
    from gradparity.subjects import hf

    subject = hf.load("hf:llama", full_size=False, pretrained=False, trust_remote_code=False)
    stored = folder / "llama.pt"
    torch.save((type(subject.model), subject.model.config, subject.batches[: 2 * RANKS]), stored)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", RANKS]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    fresh = seconds(*torchrun, *loopback, __file__, stored, statuses=(0,), GLOO_SOCKET_IFNAME="lo")
    axes = ["--parallel", "ddp", "--tuning", "full", "--ranks", RANKS]
    whole = seconds(GRADPARITY, "run", "hf:llama", *axes, "--jobs", 1, "--out", folder / "out", statuses=(0,))
    cases = json.loads((folder / "out" / "report.json").read_text())["models"][0]["cases"]
    times = [case["seconds"] for case in cases]
    print(f"a fresh torchrun: {fresh:.1f} s")
    for what, cost in (
        ("the first DDP case, which forks and joins the ranks", times[0]),
        (f"the mean of {len(times)} DDP cases", sum(times) / len(times)),
    ):
        print(f"{what}: {cost:.2f} s, 1/{fresh / cost:.0f} of that")
    print(f"the whole command, with its imports: {whole:.1f} s")


if __name__ == "__main__":
    if "TORCHELASTIC_RUN_ID" in os.environ:
        plain_check(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
