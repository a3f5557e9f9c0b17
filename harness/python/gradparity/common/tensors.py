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

from gradparity import _engine
from gradparity.common import gpu

_ORDINARY = (Tensor, Parameter)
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
    if depth:
        for key, item in items:
            yield from tensors_in(item, f"{path}.{key}" if path else str(key), depth - 1)


def direct_tensors(values: Any) -> list[Tensor]:
    """The tensors that autograd sees among a Function's arguments or results."""
    return [arg for arg in (values if isinstance(values, tuple) else (values,)) if isinstance(arg, Tensor)]


def local_parts(tensor: Tensor) -> list[Tensor]:
    """The ordinary tensors that hold its values: itself, unless it is nested or wraps others."""
    if tensor.is_nested:
        return [tensor._values] if tensor.layout is not torch.strided else list(tensor.detach().unbind())
    if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return [tensor]
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else vars(tensor)
    inner = [getattr(tensor, name) for name in names]
    return [part for held in inner if isinstance(held, Tensor) for part in local_parts(held)] or [tensor]


def _readable_part(tensor: Tensor) -> Tensor:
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


def readable(tensor: Tensor) -> Tensor:
    """Its values as an ordinary tensor: dense, real, and of a dtype that the engine reads."""
    with torch._C.DisableTorchFunction():
        parts = list(map(_readable_part, local_parts(tensor)))
        return parts[0] if len(parts) == 1 else torch.cat([part.flatten() for part in parts])


def _is_readable(tensor: Tensor) -> bool:
    """Whether the engine can read it as it is."""
    is_ordinary = type(tensor) in _ORDINARY and tensor.layout is torch.strided and tensor.is_cpu
    return is_ordinary and tensor.dtype in _READABLE and not (tensor.is_neg() or tensor.is_nested)


def view(tensor: Tensor) -> Any:
    """A DLPack capsule of its readable values, on the CPU."""
    if _is_readable(tensor):
        return to_dlpack(tensor)
    return to_dlpack(gpu.on_host(readable(tensor)))


def storage_address(tensor: Tensor) -> int:
    """Zero for a tensor with no storage of its own, such as a sparse or a batched one."""
    try:
        return int(local_parts(tensor)[0].untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def has_values(tensor: Tensor) -> bool:
    """Whether they can be read without running something, as XLA or a torch.func transform would."""
    return tensor.device.type in ("cpu", "cuda") and (tensor.is_sparse or storage_address(tensor) != 0)


def fingerprint(tensor: Tensor) -> int:
    """Zero where the values cannot be read."""
    if type(tensor) is Parameter and _is_readable(tensor) and tensor.untyped_storage().data_ptr():
        return _engine.fingerprint(to_dlpack(tensor))
    if not has_values(tensor):
        return 0
    if tensor.is_cuda:
        tensor = readable(tensor)
        if tensor.numel() >= gpu.SMALLEST_LARGE_TENSOR and (found := gpu.fingerprint(tensor)) is not None:
            return found
    return int(_engine.fingerprint(view(tensor)))


def is_trained_leaf(tensor: Tensor) -> bool:
    try:
        return bool(tensor.requires_grad and tensor.is_leaf)
    except RuntimeError:  # A view whose base has been edited since, as FSDP1 leaves on its modules.
        return False


def size_in_bytes(tensor: Tensor) -> int:
    return 0 if torch.nn.parameter.is_lazy(tensor) else int(tensor.numel() * tensor.element_size())


def is_flat_parameter(tensor: Tensor | None) -> bool:
    """Whether it is the one tensor in which FSDP1 keeps the parameters of a block."""
    return getattr(tensor, "_is_flat_param", False) is True
