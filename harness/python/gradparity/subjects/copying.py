"""A deep copy of a model, without the time that copy.deepcopy spends on each module's many tables."""

import copy
from typing import Any

from torch import nn

from gradparity import _engine


def _is_ordinary(cls: Any) -> bool:
    special = ("__deepcopy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
    return all(getattr(cls, name, None) is getattr(nn.Module, name, None) for name in special)


def copy_model(model: nn.Module) -> nn.Module:
    modules = list(model.modules())
    ordinary = set(filter(_is_ordinary, set(map(type, modules))))
    modules = [module for module in modules if type(module) in ordinary]
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    _engine.copy_attributes(modules[::-1], memo)
    return copy.deepcopy(model, memo)
