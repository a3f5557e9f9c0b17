"""What is done differently on a CUDA device."""

from importlib.util import find_spec

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

# Built only where nvcc was found.
HAS_KERNEL = find_spec("gradparity._cuda") is not None
_GRAIN = 512  # The allocator rounds each block up to this.


def seed_and_make_deterministic(seed: int) -> None:
    """Call before anything is built."""
    torch.cuda.manual_seed_all(seed)
    make_deterministic()


def make_deterministic() -> None:
    """Operators with no deterministic form still run."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.benchmark = False


def fingerprint(tensor: Tensor) -> int:
    import gradparity._cuda as _cuda

    capsule = to_dlpack(tensor)
    with torch.cuda.device(tensor.device):
        return int(_cuda.compare([(capsule, capsule)], torch.cuda.current_stream().cuda_stream)[0][1])


def allocated_for(tensors: list[Tensor]) -> int:
    storages = [t.untyped_storage() for t in tensors if t.is_cuda and t.layout is torch.strided]
    return sum({storage.data_ptr(): -(-storage.nbytes() // _GRAIN) * _GRAIN for storage in storages}.values())
