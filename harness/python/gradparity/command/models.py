"""Finds the models of a training script among all the modules that it has made."""

import functools
import gc
import weakref
from collections import Counter
from typing import Any

from torch import nn

from gradparity.common.errors import delegate

# Their modules only hold a model, as their first child.
_WRAPPER_PACKAGES = ("torch.nn.parallel.", "torch._dynamo.", "deepspeed.runtime.engine", "lightning.fabric.")

_made: list[weakref.ref[nn.Module]] = []


def track_new_modules() -> None:
    """Copies and unpickled modules get `__setstate__` in the place of `__init__`."""

    def tracked(plain: Any) -> Any:
        @functools.wraps(plain)
        def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            _made.append(weakref.ref(module))
            return delegate(plain, module, *args, **kwargs)

        return method

    nn.Module.__init__ = tracked(nn.Module.__init__)
    nn.Module.__setstate__ = tracked(nn.Module.__setstate__)


def has_weights(module: nn.Module) -> bool:
    return any(part._parameters or part._buffers for part in module.modules())


def living_modules() -> list[nn.Module]:
    """In the order in which they were made."""
    gc.collect()
    found = {id(module): module for reference in _made if (module := reference()) is not None}
    return [module for module in found.values() if "_modules" in vars(module)]


def _unwrapped(module: nn.Module) -> nn.Module:
    while type(module).__module__.startswith(_WRAPPER_PACKAGES) and module._modules:
        module = next(module.children())
    return module


def whole_model(modules: list[nn.Module]) -> nn.Module:
    """The one outermost module with weights, or else a container that names each by its class."""
    inner = {id(child) for module in modules for child in module.children()}
    roots = {id(root): root for root in (_unwrapped(module) for module in modules if id(module) not in inner)}
    weighted = list(filter(has_weights, roots.values()))
    if len(weighted) == 1:
        return weighted[0]
    container = type(", ".join(type(root).__name__ for root in weighted), (nn.Module,), {})()
    seen = Counter[str]()
    for root in weighted:
        name = type(root).__name__
        seen[name] += 1
        container.add_module(name if seen[name] == 1 else f"{name}_{seen[name]}", root)
    return container
