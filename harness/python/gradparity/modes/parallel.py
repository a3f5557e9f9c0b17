"""Joins the ranks, and puts the model in the wrapper that the mode asks for."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradparity._engine import DDP_BUCKETS, Rank
from gradparity.common.errors import delegate
from gradparity.common.libraries import need
from gradparity.common.subject import Unsupported
from gradparity.common.tensors import size_in_bytes
from gradparity.modes import torchrun
from gradparity.modes.wrapper import Setting, Wrapper
from gradparity.subjects.objective import Objective


def _join(rank: Rank, cuda: bool, forked: bool) -> None:
    if forked:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        os.environ.update(RANK=str(rank.index), LOCAL_RANK=str(rank.index), WORLD_SIZE=str(rank.count))
    dist.init_process_group(
        "nccl" if cuda else "gloo",
        store=dist.FileStore(rank.store, rank.count) if forked else torchrun.group_store(rank.store),
        rank=rank.index,
        world_size=rank.count,
        # The engine enforces the timeout, and knows which rank the others are waiting for.
        timeout=datetime.timedelta(days=1),
    )


def start(rank: Rank, setting: Setting) -> torch.device:
    """Starts this rank's device, and joins the other ranks unless this process already has."""
    device, alone = torch.device(setting.options.device), setting.trial.parallel == "none"
    if device.type == "xla":
        if not alone:
            raise Unsupported("ranks are not run on XLA devices")
        from gradparity.modes import xla_adapter

        return xla_adapter.start(setting)
    forked = os.path.isabs(rank.store)
    if device.type == "cuda":
        if forked and (count := torch.cuda.device_count()) < rank.count:
            raise Unsupported(f"{rank.count} ranks need as many GPUs, and there are {count}")
        device = torch.device("cuda", rank.index if forked else int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if not alone and not dist.is_initialized():
        _join(rank, device.type == "cuda", forked)
    return device


class Ddp(Wrapper):
    def __init__(self, objective: Objective, setting: Setting) -> None:
        trial = setting.trial
        size = sum(size_in_bytes(param) for param in objective.parameters() if param.requires_grad)
        self.static = trial.wrapper.static_graph
        self.module = delegate(
            nn.parallel.DistributedDataParallel,
            objective,
            bucket_cap_mb=min(size / DDP_BUCKETS / 2**20, 25),
            find_unused_parameters=trial.wrapper.finds_unused,
            static_graph=self.static,
        )

    def syncing(self, last: bool) -> contextlib.AbstractContextManager[Any]:
        # A static graph cannot start under no_sync, with or without checkpointing.
        return contextlib.nullcontext() if last or self.static else self.module.no_sync()


class Fsdp2(Wrapper):
    whole = False

    def __init__(self, objective: Objective, setting: Setting) -> None:
        fully_shard = getattr(need("torch.distributed.fsdp"), "fully_shard", None)
        if fully_shard is None:
            raise Unsupported("FSDP2 needs torch 2.6 or later")
        device = next(objective.parameters()).device.type
        mesh = need("torch.distributed.device_mesh").init_device_mesh(device, (dist.get_world_size(),))
        owners: dict[nn.Parameter, int] = {}
        for _, parameter in objective.named_parameters(remove_duplicate=False):
            owners[parameter] = owners.get(parameter, 0) + 1
        for block in dict.fromkeys(
            objective.model.get_submodule(path) for path in setting.trial.layout.blocks
        ):
            # A parameter that blocks share must belong to a unit above them all.
            if all(owners.get(parameter) == 1 for parameter in block.parameters()):
                delegate(fully_shard, block, mesh=mesh)
        self.module = delegate(fully_shard, objective, mesh=mesh)

    @contextlib.contextmanager
    def syncing(self, last: bool) -> Iterator[None]:
        self.module.set_requires_gradient_sync(last)
        yield

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        whole = getattr(parameter.grad, "full_tensor", None)
        return delegate(whole) if whole else parameter.grad


def _zero(objective: Objective, setting: Setting) -> Wrapper:
    from gradparity.modes.deepspeed_adapter import Zero

    return Zero(objective, setting)


WRAPPERS: dict[str, Callable[[Objective, Setting], Wrapper]] = {
    "none": Wrapper,
    "ddp": Ddp,
    "ddp-find-unused": Ddp,
    "ddp-static": Ddp,
    "fsdp2": Fsdp2,
    "zero1": _zero,
    "zero2": _zero,
    "zero3": _zero,
}


def wrap(objective: Objective, setting: Setting) -> Wrapper:
    """The adapters are imported on demand, since each imports its library."""
    trial = setting.trial
    if setting.options.device == "xla":
        from gradparity.modes.xla_adapter import Xla

        return Xla(objective, setting)
    if trial.checkpointing and trial.checkpoint == "bmtrain":
        from gradparity.modes.bmtrain_adapter import Bmtrain

        return Bmtrain(objective, setting)
    return WRAPPERS[trial.parallel](objective, setting)
