"""A deep copy of a model, without the time that copy.deepcopy spends on empty tables of hooks."""

import copy
from typing import Any

from torch import nn

_TABLES = frozenset(key for key, value in vars(nn.Module()).items() if isinstance(value, dict | set))
_PLAIN = frozenset([type(None), bool, int, float, str])


def _is_ordinary(cls: Any) -> bool:
    special = ("__deepcopy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
    return all(getattr(cls, name, None) is getattr(nn.Module, name, None) for name in special)


def copy_model(model: nn.Module) -> nn.Module:
    modules = list(model.modules())
    ordinary = set(filter(_is_ordinary, set(map(type, modules))))
    modules = [module for module in modules if type(module) in ordinary]
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    for module in reversed(modules):
        state = vars(memo[id(module)])
        for key, value in vars(module).items():
            if type(value) in _PLAIN:
                state[key] = value
            else:
                state[key] = type(value)() if key in _TABLES and not value else copy.deepcopy(value, memo)
    return copy.deepcopy(model, memo)
