"""Times the CUDA kernel on a 1B model's gradients, beside torch.allclose and a copy on the device."""

import time
from collections.abc import Callable

import torch
from torch.utils.dlpack import to_dlpack

from gradparity import _cuda

WIDTH, WIDE, KEYS = 2048, 8192, 512
LAYER = [(WIDTH, WIDTH)] * 2 + [(KEYS, WIDTH)] * 2 + [(WIDE, WIDTH)] * 3 + [(WIDTH,)] * 2
SHAPES = [(32000, WIDTH), *LAYER * 16]


def best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(dtype: torch.dtype, are_equal: bool) -> None:
    references = [torch.randn(shape, dtype=dtype, device="cuda") for shape in SHAPES]
    others = [tensor.clone() if are_equal else tensor * 1.01 for tensor in references]
    pairs = [(to_dlpack(a), to_dlpack(b)) for a, b in zip(references, others)]
    stream = torch.cuda.current_stream().cuda_stream
    assert all(equal == are_equal for equal, _, _ in _cuda.compare(pairs, stream))
    own = best(lambda: _cuda.compare(pairs, stream))
    baseline = best(lambda: [torch.allclose(a, b) for a, b in zip(references, others)])
    # A copy moves as many bytes as a comparison reads.
    whole = torch.randn(sum(tensor.numel() for tensor in references), dtype=dtype, device="cuda")
    target = torch.empty_like(whole)
    copy = best(lambda: target.copy_(whole))
    ratios = f"{baseline / own:.1f} times allclose, {copy / own:.0%} of copy bandwidth"
    print(f"{dtype}, {'equal' if are_equal else 'all different'}: {own * 1e3:.2f} ms, {ratios}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for kind in (torch.float32, torch.bfloat16):
        for equal in (True, False):
            measure(kind, equal)
