"""State that is no tensor, and that a step may still depend on."""

import random

import numpy as np
import torch
from torch import nn

from gradparity.slot_values import GENERATORS, token

Modules = list[tuple[str, nn.Module]]
State = set[tuple[str, str, object]]

_KINDS = frozenset([bool, int, float, list, *GENERATORS])


def read(modules: Modules) -> State:
    return {
        (prefix, key, len(value) if type(value) is list else token(value))
        for prefix, module in modules
        for key, value in vars(module).items()
        if type(value) in _KINDS
    }


def hash_of_change(modules: Modules, before: State) -> int:
    """The global generators count as they are, since every trial seeds them alike."""
    generators = [vars(random)["_inst"], np.random.mtrand._rand, torch.default_generator]
    return abs(hash((frozenset(read(modules) - before), *map(token, generators))))
