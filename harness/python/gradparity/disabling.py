"""Turns off the checkpointing that a subject arrives with. The engine decides which of these to use."""

import contextlib
import dis
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, FunctionCtx

from gradparity import frames, switches
from gradparity.errors import delegate
from gradparity.subject import Subject

_FLAG_NAME = re.compile(
    r"checkpoint|ckpt|recomput|remat|(with|use)_cp|save_mem|low_mem|memory_efficient", re.I
)
_FLAG_TYPES = (bool, int, float, str, dict, list, tuple, set)


def _holders(model: nn.Module) -> list[Any]:
    """Where a flag may be: on a module, on its config, or on a class or among the globals of the user's."""
    found: dict[int, Any] = {}
    for module in model.modules():
        found[id(module)] = module
        for value in vars(module).values():
            if hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Tensor):
                found[id(value)] = value
    for cls in dict.fromkeys(base for holder in list(found.values()) for base in type(holder).__mro__):
        home = sys.modules.get(cls.__module__)
        if home is not None and frames.is_own_namespace(vars(home)):
            found |= {id(cls): cls, id(home): home}
    return list(found.values())


def _names_set_by(switch: Callable[..., Any]) -> set[str]:
    code = getattr(inspect.unwrap(switch), "__code__", None)
    if code is None or not frames.is_subject(code.co_filename):
        return set()
    stores = ("STORE_ATTR", "STORE_GLOBAL")
    names = {step.argval for step in dis.get_instructions(code) if step.opname in stores}
    return names | {constant for constant in code.co_consts if isinstance(constant, str)}


def find_flags(subject: Subject, model: nn.Module) -> list[str]:
    """The attributes that are set, and that the subject's switch writes or whose names suggest one."""
    written: set[str] = set()
    for switch in [subject.enable, *map(switches.switch_of, switches.owners(model))]:
        if switch is not None:
            written |= _names_set_by(switch)
    found: dict[str, None] = {}
    for holder in _holders(model):
        for name, value in vars(holder).items():
            if type(value) in _FLAG_TYPES:
                is_flag = value and (name in written or _FLAG_NAME.search(str(name)))
            else:
                is_flag = name in written and value is not None and not isinstance(holder, type)
            if is_flag and name != "training" and not name.startswith("__"):
                found[name] = None
    return list(found)


def clear_flags(model: nn.Module, emptied: list[str], unset: list[str]) -> None:
    for holder in _holders(model) if emptied or unset else []:
        # A frozen dataclass refuses setattr.
        assign = type.__setattr__ if isinstance(holder, type) else object.__setattr__
        for name in vars(holder).keys() & {*emptied, *unset}:
            value = vars(holder)[name]
            if name in unset:
                # A switch may have replaced a method, whose plain form is then still on the class.
                if callable(getattr(type(holder), name, None)):
                    del vars(holder)[name]
                else:
                    assign(holder, name, None)
            elif type(value) in _FLAG_TYPES:
                assign(holder, name, type(value)())


@contextlib.contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def saved_tensor_hooks_off() -> Iterator[None]:
    """Autograd then keeps what it saves, so a checkpoint made of such hooks has nothing to recompute."""
    with (
        _replaced(torch._C._autograd, "_push_saved_tensors_default_hooks", lambda *_: None),
        _replaced(torch._C._autograd, "_pop_saved_tensors_default_hooks", lambda: None),
    ):
        yield


def _called_by(frame: FrameType | None, forward: CodeType) -> bool:
    """Whether the code that is running belongs to `forward` or its decorators, and not to what it calls."""
    while frame is not None and frame.f_code is not delegate.__code__:
        if frame.f_code is not forward and frames.is_subject(frame.f_code.co_filename):
            return False
        if frame.f_code.co_filename.endswith("/torch/nn/modules/module.py"):
            return False
        frame = frame.f_back
    return frame is not None and frame.f_back is not None and frame.f_back.f_code is inline.__code__


def inline(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any], ignore_inner_no_grad: bool) -> Any:
    """Runs a custom Function's forward as ordinary code, so that autograd records it.

    Its own `no_grad` and `detach` do nothing, since they would leave no graph.
    """
    context = FunctionCtx()
    context.needs_input_grad = tuple(isinstance(given, Tensor) and given.requires_grad for given in args)
    takes_context = getattr(cls, "setup_context", None) is getattr(Function, "setup_context", None)
    forward = inspect.unwrap(cls.forward).__code__
    plain_set_grad_enabled, plain_detach = torch._C._set_grad_enabled, Tensor.detach

    def set_grad_enabled(enabled: bool) -> None:
        if enabled or not (ignore_inner_no_grad or _called_by(sys._getframe(1), forward)):
            plain_set_grad_enabled(enabled)

    def detach(tensor: Tensor) -> Tensor:
        return tensor if sys._getframe(1).f_code is forward else delegate(plain_detach, tensor)

    with contextlib.ExitStack() as stack:
        if torch.is_grad_enabled():
            stack.enter_context(_replaced(torch._C, "_set_grad_enabled", set_grad_enabled))
            stack.enter_context(_replaced(Tensor, "detach", detach))
        return delegate(cls.forward, *([context] if takes_context else []), *args, **kwargs)
