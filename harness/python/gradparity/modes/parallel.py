"""Joins the ranks, and puts the model in the wrapper that the mode asks for."""

import contextlib
import datetime
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradparity._engine import DDP_BUCKETS, Rank
from gradparity.common import source
from gradparity.common.errors import delegate
from gradparity.common.libraries import need
from gradparity.common.subject import Unsupported
from gradparity.common.tensors import is_flat_parameter, size_in_bytes
from gradparity.modes import own_ranks, tensor_parallel, torchrun
from gradparity.modes.wrapper import Setting, Wrapper
from gradparity.subjects.objective import Objective


def _join(rank: Rank, device: torch.device, forked: bool) -> None:
    local_ranks = rank.count if forked else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if forked:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        os.environ.update(RANK=str(rank.index), LOCAL_RANK=str(rank.index), WORLD_SIZE=str(rank.count))
        # A subject may read these. Nothing listens there.
        os.environ.update(LOCAL_WORLD_SIZE=str(rank.count), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    if device.type == "cuda":
        os.environ["LOCAL_RANK"] = str(device.index)  # Libraries take it for the number of the GPU.
    dist.init_process_group(
        # NCCL refuses ranks that share a GPU.
        "nccl" if device.type == "cuda" and torch.cuda.device_count() >= local_ranks else "gloo",
        store=dist.FileStore(rank.store, rank.count) if forked else torchrun.group_store(rank.store),
        rank=rank.index,
        world_size=rank.count,
        # The engine enforces the timeout, and knows which rank the others are waiting for.
        timeout=datetime.timedelta(days=1),
    )


def start(rank: Rank, setting: Setting) -> torch.device:
    """Starts this rank's device, and joins the other ranks unless this process already has."""
    device, alone = torch.device(setting.options.device), setting.trial.parallel == "none"
    alone = alone and not rank.builds_subject
    if device.type == "xla":
        if not alone:
            raise Unsupported("ranks are not run on XLA devices")
        from gradparity.modes import xla_adapter

        return xla_adapter.start(setting)
    forked = os.path.isabs(rank.store)
    if device.type == "cuda":
        local_rank = rank.index if forked else int(os.environ["LOCAL_RANK"])
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        torch.cuda.init()
    if not alone and not dist.is_initialized():
        _join(rank, device, forked)
    return device


class Ddp(Wrapper):
    def __init__(self, objective: Objective, setting: Setting) -> None:
        trial = setting.trial
        size = sum(size_in_bytes(param) for param in objective.parameters() if param.requires_grad)
        bucket_bytes = min(size // DDP_BUCKETS, 25 * 2**20)
        # Dynamo splits its graphs where the buckets end, and wants no first bucket larger than the rest.
        dist._DEFAULT_FIRST_BUCKET_BYTES = min(bucket_bytes, 2**20)
        self.static = trial.wrapper.static_graph
        self.module = delegate(
            nn.parallel.DistributedDataParallel,
            objective,
            bucket_cap_mb=bucket_bytes / 2**20,
            find_unused_parameters=trial.wrapper.finds_unused,
            static_graph=self.static,
        )

    def syncing(self, last: bool) -> contextlib.AbstractContextManager[Any]:
        # A static graph cannot start under no_sync, with or without checkpointing.
        return contextlib.nullcontext() if last or self.static else self.module.no_sync()


class Sharded(Wrapper):
    """For parameters that may be DTensors, whoever has made them so."""

    whole = False

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        whole = getattr(parameter.grad, "full_tensor", None)
        return delegate(whole) if whole else parameter.grad

    def owns_attribute(self, parameter: Tensor, name: str) -> bool:
        """FSDP1 keeps its shards in private attributes of a flat parameter, and frees their memory."""
        return name.startswith("_") and is_flat_parameter(parameter)


def _units(objective: Objective, setting: Setting) -> list[nn.Module]:
    """The blocks to shard each by itself. A parameter that they share must belong to a unit above them."""
    uses = Counter(parameter for _, parameter in objective.named_parameters(remove_duplicate=False))
    blocks = dict.fromkeys(map(objective.model.get_submodule, setting.trial.layout.blocks))
    return [block for block in blocks if all(uses[parameter] == 1 for parameter in block.parameters())]


def _mesh(objective: Objective) -> Any:
    device = next(objective.parameters()).device.type
    return need("torch.distributed.device_mesh").init_device_mesh(device, (dist.get_world_size(),))


class Fsdp1(Wrapper):
    whole = False

    def __init__(self, objective: Objective, setting: Setting) -> None:
        fsdp, units = need("torch.distributed.fsdp"), _units(objective, setting)
        dtype = setting.weights_dtype
        self.own_attributes = {name for parameter in objective.parameters() for name in vars(parameter)}
        self.module = delegate(
            fsdp.FullyShardedDataParallel,
            objective,
            auto_wrap_policy=lambda module, recurse, **_: recurse or module in units,
            mixed_precision=dtype and fsdp.MixedPrecision(param_dtype=dtype, buffer_dtype=dtype),
            device_id=next(objective.parameters()).device,
            use_orig_params=True,
        )

    def syncing(self, last: bool) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if last else self.module.no_sync()

    def gathered(self) -> contextlib.AbstractContextManager[Any]:
        return self.module.summon_full_params(self.module, writeback=False, with_grads=True)

    def owns_attribute(self, parameter: Tensor, name: str) -> bool:
        return name not in self.own_attributes


class Fsdp2(Sharded):
    def __init__(self, objective: Objective, setting: Setting) -> None:
        fsdp = need("torch.distributed.fsdp")
        if not hasattr(fsdp, "fully_shard"):
            raise Unsupported("FSDP2 needs torch 2.6 or later")
        options = {"mesh": _mesh(objective), "mp_policy": fsdp.MixedPrecisionPolicy(setting.weights_dtype)}
        for block in _units(objective, setting):
            delegate(fsdp.fully_shard, block, **options)
        self.module = delegate(fsdp.fully_shard, objective, **options)

    @contextlib.contextmanager
    def syncing(self, last: bool) -> Iterator[None]:
        self.module.set_requires_gradient_sync(last)
        yield


class TensorParallel(Sharded):
    def __init__(self, objective: Objective, setting: Setting) -> None:
        code = tensor_parallel.code(objective.model, setting.trial.layout.blocks)
        if not code:
            raise Unsupported("the model has no plan for tensor parallelism, and no linear layers to pair")
        source.run(code, model=objective.model, mesh=_mesh(objective))
        self.module = objective


def _zero(objective: Objective, setting: Setting) -> Wrapper:
    from gradparity.modes.deepspeed_adapter import Zero

    return Zero(objective, setting)


WRAPPERS: dict[str, Callable[[Objective, Setting], Wrapper]] = {
    "none": Wrapper,
    "ddp": Ddp,
    "ddp-find-unused": Ddp,
    "ddp-static": Ddp,
    "fsdp1": Fsdp1,
    "fsdp2": Fsdp2,
    "zero1": _zero,
    "zero2": _zero,
    "zero3": _zero,
    "tp": TensorParallel,
}
# These keep fp32 weights, and cast them by a policy of their own.
CASTING = {"fsdp1", "fsdp2", "zero1", "zero2", "zero3"}


def wrap(objective: Objective, setting: Setting, rank: Rank) -> Wrapper:
    """The adapters are imported on demand, since each imports its library."""
    trial = setting.trial
    if setting.options.device == "xla":
        from gradparity.modes.xla_adapter import Xla

        return Xla(objective, setting)
    if trial.checkpointing and trial.checkpoint == "bmtrain":
        from gradparity.modes.bmtrain_adapter import Bmtrain

        return Bmtrain(objective, setting)
    if rank.builds_subject:
        return (Sharded if own_ranks.is_sharded(objective) else Wrapper)(objective, setting)
    return WRAPPERS[trial.parallel](objective, setting)
