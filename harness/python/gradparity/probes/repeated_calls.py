"""Watches the state around modules that a subject recomputes by itself, with no checkpoint function.

Gradient caching does that, and so do checkpoints made of hooks.
"""

import contextlib
from typing import Any

import torch
from torch import nn

from gradparity.common.tensors import fingerprint, tensors_in
from gradparity.probes.state import RegionState, StateWatcher


class RepeatedCalls:
    def __init__(self, watcher: StateWatcher) -> None:
        self.watcher = watcher
        self.step = 0
        self.forwards: dict[int, list[tuple[list[int], RegionState]]] = {}

    def around(self, module: nn.Module, args: Any, kwargs: Any) -> contextlib.AbstractContextManager[Any]:
        recorder = self.watcher.recorder
        if self.step != recorder.step_number():
            self.step, self.forwards = recorder.step_number(), {}
        with torch._C.DisableTorchFunction():
            inputs = [fingerprint(tensor) for _, tensor in tensors_in((args, kwargs))]
        earlier = self.forwards.setdefault(id(module), [])
        if not recorder.in_backward():
            state = self.watcher.region(-1, module, args, kwargs)
            if state is not None:
                earlier.append((inputs, state))
                return state.forward()
        elif earlier:
            # A reversible layer rebuilds its inputs, which rounds. It goes in reverse order.
            alike = [index for index, (given, _) in enumerate(earlier) if given == inputs]
            return earlier.pop(alike[-1] if alike else -1)[1].recomputation()
        return contextlib.nullcontext()
