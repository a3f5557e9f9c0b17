"""Keeps autograd's saved tensors off the device, so that a control fits where only checkpointing did."""

import os
import tempfile
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

_SMALLEST_BYTES = 1 << 16


class _Stored(NamedTuple):
    """A whole storage is kept, so that a view comes back with its strides and gives the same bits."""

    copy: Tensor | int  # A GPU's bytes on the host, or where a CPU's bytes are in the file.
    size: int
    device: torch.device
    dtype: torch.dtype
    view: tuple[Any, ...]


class SavedTensorOffload(torch.autograd.graph.saved_tensors_hooks):
    def __init__(self) -> None:
        super().__init__(self._pack, self._unpack)
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.moved: dict[tuple[StorageWeakRef, int], tuple[Tensor | int, int]] = {}

    def _store(self, raw: Tensor) -> Tensor | int:
        if not raw.is_cpu:
            return raw.cpu()
        offset = self.file.seek(0, os.SEEK_END)
        self.file.write(raw.numpy().data)
        return offset

    def _pack(self, tensor: Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            ordinary = type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_conj()
            storage = tensor.untyped_storage() if ordinary else None
            if (
                storage is None
                or storage.nbytes() < _SMALLEST_BYTES
                or isinstance(tensor._base, nn.Parameter)
            ):
                return tensor.detach()
            key = StorageWeakRef(storage), tensor._version
            if key not in self.moved:
                raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
                self.moved[key] = self._store(raw), storage.nbytes()
            view = tensor.storage_offset(), tensor.shape, tensor.stride()
            return _Stored(*self.moved[key], tensor.device, tensor.dtype, view)

    def _unpack(self, packed: Any) -> Tensor:
        if not isinstance(packed, _Stored):
            return packed
        with torch._C.DisableTorchFunction():
            raw = packed.copy
            if isinstance(raw, int):
                self.file.seek(raw)
                raw = torch.empty(packed.size, dtype=torch.uint8, device="cpu")
                self.file.readinto(raw.numpy().data)
            storage = raw.to(packed.device).untyped_storage()
            return torch.empty(0, dtype=packed.dtype, device=packed.device).set_(storage, *packed.view)

    def take_freed_bytes(self) -> int:
        """Of what was moved since the last call, how much nothing else keeps on the device."""
        moved, self.moved = self.moved, {}
        return sum(size for (storage, _), (_, size) in moved.items() if storage.expired())
