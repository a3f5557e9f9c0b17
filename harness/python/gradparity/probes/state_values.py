"""Compares, describes and restores the Python values of external state."""

import contextlib
import copy as copying
import enum
import functools
import itertools
import pickle
import random
from collections import deque
from collections.abc import Callable
from types import FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradparity.common.tensors import fingerprint, tensors_in

ABSENT = object()
PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum, torch.dtype, torch.device)
SIMPLEST = frozenset([type(None), bool, int, str])
GENERATORS = (random.Random, torch.Generator, np.random.RandomState, np.random.Generator)
# Those that can be copied where they stand.
_ITERATORS: tuple[type, ...] = (
    itertools.count,
    itertools.cycle,
    *map(type, [iter([0]), iter((0,)), iter(range(1))]),
)

_CUDA_STATE_BYTES = 16
# Hashing every weight at every edge of every region would cost more than the step.
_LARGEST_HASHED = 1 << 18


def _generator_state(generator: Any) -> tuple[Any, Callable[[Any], Any]]:
    if isinstance(generator, random.SystemRandom):
        return None, lambda state: None
    if isinstance(generator, random.Random):
        return generator.getstate(), generator.setstate
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state, functools.partial(setattr, generator.bit_generator, "state")
    return generator.get_state(), generator.set_state


def is_random_state(value: Any) -> bool:
    """Whether it is a generator, or holds what `get_state` of one of torch's gives."""
    sizes = (torch.get_rng_state().numel(), _CUDA_STATE_BYTES)
    return isinstance(value, GENERATORS) or any(
        tensor.dtype == torch.uint8 and tensor.dim() == 1 and tensor.numel() in sizes
        for _, tensor in tensors_in(value, depth=2)
    )


def _position(iterator: Any) -> Any:
    # Python 3.14 no longer copies or pickles the iterators of itertools.
    with contextlib.suppress(TypeError):
        return iterator.__reduce__()[1:]
    return None


def token(value: Any, depth: int = 4) -> Any:
    """A value that stays equal for as long as `value` and its contents are unchanged."""
    if type(value) in SIMPLEST:
        return value
    if isinstance(value, PLAIN):
        return value if value == value else "nan"
    if isinstance(value, torch.nn.Module):
        return id(value)
    if isinstance(value, Tensor):
        if torch.nn.parameter.is_lazy(value):
            return id(value)
        return id(value), fingerprint(value) if value.numel() <= _LARGEST_HASHED else value._version
    if isinstance(value, GENERATORS):
        state = _generator_state(value)[0]
        return fingerprint(state) if isinstance(state, Tensor) else hash(pickle.dumps(state))
    if isinstance(value, np.memmap):
        return value.filename, value.shape  # It may be a whole data set.
    if isinstance(value, np.ndarray | np.generic):
        return hash(value.tobytes())
    if isinstance(value, dict | list | tuple | deque | set) and depth:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return len(value), [(str(key), token(item, depth - 1)) for _, (key, item) in zip(range(256), items)]
    if isinstance(value, _ITERATORS) and depth:
        return id(value), token(_position(value), 2)
    if isinstance(value, GeneratorType) and value.gi_frame and depth:
        return id(value), value.gi_frame.f_lasti, token(dict(value.gi_frame.f_locals), 2)
    return id(value)


def keep(value: Any, copy: bool, depth: int = 4) -> Callable[[], Any]:
    """A function that gives the value back as it is now. With `copy`, tensors come back as copies."""
    if isinstance(value, Tensor) and copy and not value.requires_grad:
        return value.clone().clone
    if isinstance(value, _ITERATORS) and copy and _position(value) is not None:
        return functools.partial(copying.copy, copying.copy(value))
    steps: list[Callable[[], Any]] = []
    if isinstance(value, torch.nn.Parameter):
        # The parameter itself must stay, since it takes the gradient.
        data = keep(value.data, copy)
        steps = [lambda: setattr(value, "data", data())]
    elif isinstance(value, GENERATORS):
        state, set_state = _generator_state(value)
        steps = [functools.partial(set_state, state)]
    elif isinstance(value, np.ndarray):
        steps = [functools.partial(np.copyto, value, value.copy())]
    elif isinstance(value, dict) and depth:
        entries = {key: keep(item, copy, depth - 1) for key, item in value.items()}
        steps = [value.clear, lambda: value.update({key: back() for key, back in entries.items()})]
    elif isinstance(value, list | deque | set) and depth:
        items = [keep(item, copy, depth - 1) for item in value]
        fill = value.update if isinstance(value, set) else value.extend
        steps = [value.clear, lambda: fill([back() for back in items])]

    def restored() -> Any:
        for step in steps:
            step()
        return value

    return restored


def text(value: Any, depth: int = 2) -> str:
    """A short description that is the same in every run."""
    if isinstance(value, PLAIN):
        return repr(value)[:60]
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    if isinstance(value, functools.partial) and depth:
        return f"partial({text(value.keywords, depth)})"
    if isinstance(value, dict) and depth and len(value) <= 8:
        return "{" + ", ".join(f"{text(key)}: {text(item, depth - 1)}" for key, item in value.items()) + "}"
    if isinstance(value, FunctionType | MethodType):
        return f"the function {value.__qualname__}"
    if isinstance(value, list | tuple) and depth and len(value) <= 3:
        return "[" + ", ".join(text(item, depth - 1) for item in value) + "]"
    if isinstance(value, dict | list | tuple | deque | set):
        return f"a {type(value).__name__} of {len(value)}"
    return "unset" if value is ABSENT else f"a {type(value).__name__}"
