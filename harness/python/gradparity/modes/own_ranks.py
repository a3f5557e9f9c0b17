"""For a subject that makes or needs a process group, and shards or wraps its model itself."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch import nn

from gradparity.common.patching import copy_of, replace_body
from gradparity.common.subject import NeedsRanks, Unsupported

_LAUNCHERS_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")

_is_building = False


def install() -> None:
    """The ranks have joined before they build the subject, so its own call has nothing left to do."""
    if not dist.is_available():
        return
    function = inspect.unwrap(dist.init_process_group)
    plain, signature = copy_of(function), inspect.signature(function)

    def route(*args: Any, **kwargs: Any) -> None:
        if not _is_building:
            return plain(*args, **kwargs)
        if not dist.is_initialized():
            raise NeedsRanks
        wanted = signature.bind(*args, **kwargs).arguments.get("world_size", -1)
        if wanted not in (-1, None, dist.get_world_size()):
            raise Unsupported(f"the subject makes a process group of size {wanted}: pass --ranks {wanted}")

    replace_body(function, route)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Raises NeedsRanks if the code inside wants a process group and there is none."""
    global _is_building
    _is_building = True
    try:
        yield
    except Exception as error:
        frames = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
        wants_variable = isinstance(error, KeyError) and str(error).strip("'") in _LAUNCHERS_VARIABLES
        if (wants_variable or frames[-1] == "_get_default_group") and not dist.is_initialized():
            raise NeedsRanks from None
        raise
    finally:
        _is_building = False


def is_sharded(model: nn.Module) -> bool:
    return any(
        hasattr(parameter, "full_tensor")
        or vars(parameter).keys() & {"_fsdp_flattened", "_is_flat_param", "ds_id"}
        for parameter in model.parameters()
    )


def splits_data_only(model: nn.Module) -> bool:
    """Whether DDP or FSDP wraps it, with no layer split by tensor parallelism. Only then may each
    rank get a batch of its own."""
    classes = {cls.__name__ for module in model.modules() for cls in type(module).__mro__}
    is_split = any(
        ".tensor" in hook.__module__
        for module in model.modules()
        for hook in (*module._forward_pre_hooks.values(), vars(module).get("forward"))
        if inspect.isfunction(hook)
    )
    wrappers = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}
    return bool(classes & wrappers) and not is_split
