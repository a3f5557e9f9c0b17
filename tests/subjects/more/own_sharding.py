"""Models that make a process group and shard themselves. With `noisy`, a block draws from `random`."""

import os
import random
from functools import partial

import torch
import torch.distributed as dist
from scaffold import Block, Net, batch
from torch import nn
from torch.distributed import init_device_mesh, init_process_group
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Noisy(Block):
    def forward(self, x):
        return x + self.branch(x * random.uniform(0.5, 1.5))


def model_of(noisy):
    model = Net(Noisy if noisy else Block, depth=2)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return model


def ddp(noisy=False):
    assert int(os.environ["LOCAL_RANK"]) < 2
    init_process_group("gloo")
    return nn.parallel.DistributedDataParallel(model_of(noisy)), batch()


def fsdp1(noisy=False):
    assert dist.get_world_size() == 2
    return FullyShardedDataParallel(model_of(noisy), device_id=torch.device("cpu")), batch()


def fsdp2(noisy=False):
    model, mesh = model_of(noisy), init_device_mesh("cpu", (2,))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    return model, batch()


def tp(noisy=False):
    init_process_group("gloo")
    model, mesh = model_of(noisy), init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model, batch()


def ddp_with_a_block_twice():
    init_process_group("gloo")
    model = Net(depth=2)
    model.blocks.append(model.blocks[0])
    model.gradient_checkpointing_enable({"use_reentrant": True})
    return nn.parallel.DistributedDataParallel(model), batch()


def group_of_three():
    init_process_group("gloo", rank=0, world_size=3)


noisy_ddp, noisy_fsdp1, noisy_fsdp2, noisy_tp = (partial(build, True) for build in (ddp, fsdp1, fsdp2, tp))


class CountsOnItsWeight(Block):
    def forward(self, x):
        self.up.weight._calls = getattr(self.up.weight, "_calls", 0) + 1
        return super().forward(x)


class KeepsAViewOfAWeight(Block):
    """Its count of calls is a view into a frozen table."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.arange(100.0), requires_grad=False)
        self.calls = self.table[:1]

    def forward(self, x):
        self.calls = self.table[int(self.calls) + 1 :][:1]
        return super().forward(x)


def counts_on_its_weight():
    """This one and the next are left for --parallel to shard."""
    return Net(CountsOnItsWeight), batch()


def keeps_a_view_of_a_weight():
    return Net(KeepsAViewOfAWeight), batch()
