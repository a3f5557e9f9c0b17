"""Tensors on their way to and from the engine, which takes three dtypes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradparity.common.tensors import readable, view


def exported(tensor: Tensor | None, float64: bool) -> Any:
    if tensor is None:
        return None
    with torch._C.DisableTorchFunction():
        values = readable(tensor)
        floating = torch.float64 if float64 else torch.float32
        return view(values.to(floating if values.is_floating_point() else torch.int64))


def imported(given: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A copy. `given` is the tensor's bytes, their dtype and its shape."""
    tensor = torch.from_numpy(np.frombuffer(given[0], given[1]).reshape(given[2]))
    is_complex = dtype is not None and dtype.is_complex
    return (torch.view_as_complex(tensor) if is_complex else tensor).to(dtype or tensor.dtype, copy=True)
