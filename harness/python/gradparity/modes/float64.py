"""Keeps a model in float64, whatever dtypes its code names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_WIDER = dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64)
_WIDER[torch.complex64] = torch.complex128
_CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


def _widen_argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        if value.dtype not in _WIDER:
            return value
        if value.requires_grad:
            return widen(value)
        # In place, since the operator may be about to write to it.
        value.data = widen(value.data)
    elif isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    elif type(value) in (list, tuple):
        return type(value)(map(_widen_argument, value))
    return value


class Float64(TorchFunctionMode):
    """A cast to a 16-bit dtype still rounds the values, since that rounding may be the fault."""

    def __init__(self, paused: Callable[[], bool] = lambda: False) -> None:
        super().__init__()
        self.paused = paused

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused():
            return func(*args, **kwargs)
        if func in _CASTS:
            func, args, kwargs = Tensor.to, (args[0], _CASTS[func]), {}
        result = func(*map(_widen_argument, args), **{key: _widen_argument(v) for key, v in kwargs.items()})
        if func is Tensor.to or func is Tensor.type:
            for target in (*args[1:], *kwargs.values()):
                if target is torch.float16 or target is torch.bfloat16:
                    exact = result.detach()
                    # An infinite value is kept as it is, since its rounding error is NaN.
                    return result + (exact.to(target).double() - exact).nan_to_num(0, 0, 0)
        return result
