"""For torchrun: sharded.py WRAPPER [FAULT], where the wrapper is ddp, fsdp1, fsdp2, tp or pipeline."""

import sys

import torch
import torch.distributed as dist
from tiny import Net
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.functional import mse_loss

wrapper, fault = sys.argv[1], "".join(sys.argv[2:])
dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), init_device_mesh("cpu", (dist.get_world_size(),))
torch.manual_seed(0)
# Only the last rank gets its dropout wrong.
model = Net("" if fault == "rng" and rank == 0 else fault)

if wrapper == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif wrapper == "fsdp1":
    policy = torch.distributed.fsdp.wrap.ModuleWrapPolicy({type(model.blocks[0])})
    model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))
elif wrapper == "fsdp2":
    for part in [*model.blocks, model]:
        fully_shard(part, mesh=mesh)
elif wrapper == "tp":
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    for block in model.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
elif wrapper == "pipeline":
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    schedule = Schedule1F1B(PipelineStage(model, rank, 2, torch.device("cpu")), 4, loss_fn=mse_loss)

if wrapper not in ("tp", "pipeline"):
    torch.manual_seed(1 + rank)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
while True:
    inputs, targets = torch.randn(2, 256, 32)
    if wrapper != "pipeline":
        mse_loss(model(inputs), targets).backward()
    elif rank == 0:
        schedule.step(inputs)
    else:
        schedule.step(target=targets)
    optimizer.step()
    optimizer.zero_grad()
