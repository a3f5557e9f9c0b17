"""Finding tensors in nests of Python values, and showing them to the engine."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils.dlpack import to_dlpack

from gradparity import _engine, gpu

_READABLE = {torch.float64, torch.float32, torch.bfloat16, torch.float16}
_READABLE |= {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}


def tensors_in(value: Any, path: str = "", depth: int = 8) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in a nest of mappings, sequences and records, with a path such as `a.0.b`."""
    if isinstance(value, Tensor):
        yield path, value
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple | deque):
        items = enumerate(value)
    elif isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
        items = [(key, getattr(value, key, None)) for key in dir(value) if not key.startswith("_")]
    for key, item in items if depth else ():
        yield from tensors_in(item, f"{path}.{key}" if path else str(key), depth - 1)


def _readable(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype not in _READABLE:
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        elif tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        else:
            tensor = tensor.to(torch.float32 if tensor.is_floating_point() else torch.int64)
    return tensor.resolve_neg()


def view(tensor: Tensor) -> Any:
    """A DLPack capsule of the values: dense, real, and on the CPU."""
    ordinary = type(tensor) in (Tensor, Parameter) and tensor.layout is torch.strided and tensor.is_cpu
    if ordinary and tensor.dtype in _READABLE and not tensor.is_neg():
        return to_dlpack(tensor)
    return to_dlpack(_readable(tensor).cpu())


def storage_address(tensor: Tensor) -> int:
    """Zero for a tensor with no storage of its own, such as a sparse or a batched one."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def fingerprint(tensor: Tensor) -> int:
    """Zero where the values cannot be read without running something."""
    if tensor.device.type not in ("cpu", "cuda") or tensor.is_nested or not storage_address(tensor):
        return 0
    if tensor.is_cuda and gpu.HAS_KERNEL:
        return gpu.fingerprint(_readable(tensor))
    return int(_engine.fingerprint(view(tensor)))


def size_in_bytes(tensor: Tensor) -> int:
    return int(tensor.numel() * tensor.element_size())
