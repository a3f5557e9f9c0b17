"""State that is no tensor, and that a step may still depend on."""

import random

import numpy as np
import torch
from torch import nn

from gradparity.slot_values import GENERATORS, token

_NUMBERS = (bool, int, float)


def read(modules: list[tuple[str, nn.Module]]) -> set[tuple[str, str, object]]:
    generators = [vars(random)["_inst"], np.random.mtrand._rand, torch.default_generator]
    found = {("", str(index), token(one)) for index, one in enumerate(generators)}
    for prefix, module in modules:
        for key, value in vars(module).items():
            kind = type(value)
            if kind in _NUMBERS or kind in GENERATORS:
                found.add((prefix, key, token(value)))
            elif kind is list:
                found.add((prefix, key, len(value)))
    return found
