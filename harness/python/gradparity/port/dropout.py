"""Training mode with no dropout, so that two programs can be compared in it."""

import contextlib
import re
from collections.abc import Iterator
from unittest import mock

from torch import nn

_FUNCTIONS = ["dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"]
_DROPS = re.compile("drop|stochastic", re.I)


@contextlib.contextmanager
def turned_off(model: nn.Module) -> Iterator[None]:
    """The engine sees for itself whether any randomness is left."""
    configs = [getattr(module, "config", None) for module in model.modules()]
    owners = {id(owner): owner for owner in (*model.modules(), *configs) if hasattr(owner, "__dict__")}
    with contextlib.ExitStack() as undo:
        for name in _FUNCTIONS:
            undo.enter_context(mock.patch.object(nn.functional, name, lambda input, *_, **__: input))
        for owner in owners.values():
            rates = [
                key
                for key, value in vars(owner).items()
                if type(value) is float
                and 0 < value < 1
                and _DROPS.search(type(owner).__name__ if key == "p" else key)
            ]
            for key in rates:
                undo.callback(vars(owner).__setitem__, key, vars(owner)[key])
                vars(owner)[key] = 0.0
        yield
