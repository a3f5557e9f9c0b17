"""What is done differently on a CUDA device."""

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

# A smaller tensor is copied to the host sooner than a kernel is launched or memory is pinned.
SMALLEST_LARGE_TENSOR = 1 << 16

_kernel_runs = True


def make_deterministic(warn_only: bool) -> None:
    """See Trial::warn_only."""
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    torch.backends.cudnn.benchmark = False


def fingerprint(tensor: Tensor) -> int | None:
    """None if the kernel was not built, or cannot launch on this GPU or driver."""
    global _kernel_runs
    if not _kernel_runs:
        return None
    capsule = to_dlpack(tensor)
    try:
        import gradparity._cuda as _cuda

        with torch.cuda.device(tensor.device.index or 0):
            return int(_cuda.compare([(capsule, capsule)], torch.cuda.current_stream().cuda_stream)[0][1])
    except (ImportError, RuntimeError) as error:
        _kernel_runs = False
        print(f"gradparity hashes tensors on the host, which is slower: {error}")
        return None


def on_host(tensor: Tensor) -> Tensor:
    """torch keeps pinned memory for the next copy, where other memory would be paged in anew."""
    if not tensor.is_cuda or tensor.numel() < SMALLEST_LARGE_TENSOR:
        return tensor.cpu()
    copy = tensor.to("cpu", non_blocking=True)
    torch.cuda.current_stream(tensor.device).synchronize()
    return copy
