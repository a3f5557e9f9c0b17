"""Records the buffers and the other state that a script's steps leave in its models and its globals."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from torch import nn

from gradparity._engine import Recorder
from gradparity.probes.state_walk import StateWalk
from gradparity.probes.training_state import generators, record_buffers, record_changes, tokens_of

# What turning checkpointing on or off writes, and ZeRO-3's counts of each module's calls.
_NOT_OF_THE_MODEL = re.compile(
    r".*\.(_?gradient_checkpointing\w*|_require_grads_hook.*|ds_\w+|applied_pre_backward\w*|(pre|post)_bwd_fn)"
)


class ScriptState:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.modules = [(f"{path}." if path else "", module) for path, module in model.named_modules()]
        self.initial = tokens_of(self._walk()[0])
        self.changed_in_backward: set[str] = set()

    def _walk(self) -> tuple[StateWalk, set[str]]:
        """Also the places that only the script's globals lead to."""
        modules = [module for _, module in self.modules]
        walk = StateWalk([*modules, *self.model.parameters(), *self.model.buffers()], globals_last=True)
        walk.attributes("", generators().items())
        for prefix, module in self.modules:
            walk.module(prefix or "model.", module)
        of_model = set(walk.places)
        walk.read_globals()
        for name in list(filter(_NOT_OF_THE_MODEL.fullmatch, walk.places)):
            del walk.places[name]
        return walk, walk.places.keys() - of_model

    @contextlib.contextmanager
    def watching_backward(self) -> Iterator[Any]:
        """A global counts as state only if a backward changes it, since the loop itself sets many."""
        before = tokens_of(self._walk()[0])
        yield
        after = tokens_of(self._walk()[0])
        self.changed_in_backward |= {name for name in before | after if before.get(name) != after.get(name)}

    def record(self, recorder: Recorder) -> None:
        record_buffers(self.modules, recorder)
        walk, of_globals = self._walk()
        record_changes(walk, self.initial, recorder, loop_variables=of_globals - self.changed_in_backward)
