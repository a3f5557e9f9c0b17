"""Records how external state changes around each region, and restores it for recomputation if asked."""

import contextlib
import random
import sys
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from gradparity._engine import Recorder, Trial
from gradparity.common import frames
from gradparity.common.tensors import size_in_bytes, tensors_in
from gradparity.probes.external_state import StateFinder, Walk
from gradparity.probes.state_scope import StateScope, attribute_accessors
from gradparity.probes.state_values import (
    ABSENT,
    GENERATORS,
    PLAIN,
    SIMPLEST,
    is_random_state,
    keep,
    text,
    token,
)
from gradparity.probes.tracing import identity


class StateValue(NamedTuple):
    scope: StateScope
    key: Any
    value: Any
    token: Any
    shown: Any  # A copy of a container, which may have changed by the time that its text is needed.

    def descriptor(self, name: str, in_place: bool = False) -> tuple[str, str, int, str]:
        with torch._C.DisableTorchFunction():
            kind = "generator" if is_random_state(self.value) else self.scope.kind
        return name, kind, self.scope.module, self._accessors(in_place)

    def _accessors(self, in_place: bool) -> str:
        """The source of a getter and a setter, for a remedy. Empty if there are none."""
        value, where = self.value, self.scope.expression(self.key)
        if in_place and isinstance(value, random.Random):
            return f"({where}.getstate, {where}.setstate)"
        if in_place and isinstance(value, np.random.Generator):
            return attribute_accessors(f"{where}.bit_generator", "state")
        if in_place and isinstance(value, GENERATORS):
            return f"({where}.get_state, {where}.set_state)"
        if in_place and isinstance(value, Tensor) and (value.requires_grad or not self.scope.accessors):
            return attribute_accessors(where, "data")
        if self.scope.accessors:
            return self.scope.accessors(self.key)
        return f"contents({where})" if isinstance(value, list | dict | set | deque) else ""


StateValues = dict[str, StateValue]


def _read(scopes: list[StateScope], only: Collection[str] | None = None) -> StateValues:
    found: StateValues = {}
    with torch._C.DisableTorchFunction():
        for scope in scopes:
            for key, value in scope.read().items():
                name = f"{scope.prefix}{key}"
                if (only is None or name in only) and name not in found:
                    if type(value) in SIMPLEST:
                        found[name] = StateValue(scope, key, value, value, value)
                    else:
                        shown = value.copy() if type(value) in (dict, list) else value
                        found[name] = StateValue(scope, key, value, token(value), shown)
    return found


def _absent(like: StateValue) -> StateValue:
    return StateValue(like.scope, like.key, ABSENT, ABSENT, ABSENT)


class RegionState:
    def __init__(self, watcher: "StateWatcher", region: int, walk: Walk) -> None:
        self.watcher, self.region, self.walk = watcher, region, walk
        self.scopes: list[StateScope] = []
        self.entry: StateValues = {}
        self.kept: dict[str, Callable[[], Any]] = {}

    def _keep(self, values: StateValues, copy: bool) -> dict[str, Callable[[], Any]]:
        with torch._C.DisableTorchFunction():
            return {name: keep(values[name].value, copy) for name in values if name in self.watcher.restored}

    def _put(self, kept: dict[str, Callable[[], Any]], values: StateValues) -> None:
        with torch._C.DisableTorchFunction():
            for name, place in values.items():
                if name in self.watcher.restored:
                    place.scope.write(place.key, kept[name]() if name in kept else ABSENT)

    def _read_new_scopes(self) -> list[StateScope]:
        scopes = self.walk.take()
        values = {name: value for name, value in self.watcher.read(scopes).items() if name not in self.entry}
        self.scopes += scopes
        self.entry |= values
        self.kept |= self._keep(values, copy=True)
        self.watcher.record_retained(self.region, values, every=False)
        return scopes

    def about_to_call(self, module: nn.Module) -> None:
        with torch._C.DisableTorchFunction():
            self.walk.block(module)
        if self.walk.scopes:
            self._read_new_scopes()

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        self.watcher.lines.watch(self._read_new_scopes())
        self.watcher.open.append(self)
        try:
            yield
        finally:
            self.watcher.open.pop()
            changed = self.watcher.changes(self.region, "forward", self.entry, self.watcher.read(self.scopes))
            self.watcher.record_retained(self.region, changed, every=True)

    @contextlib.contextmanager
    def recomputation(self) -> Iterator[None]:
        found = self.watcher.read(self.scopes)
        self.watcher.changes(self.region, "between", self.entry, found)
        current = self._keep(found, copy=False)
        self._put(self.kept, {**self.entry, **found})
        try:
            yield
        finally:
            left = self.watcher.read(self.scopes)
            self.watcher.changes(self.region, "recomputation", found, left)
            self._put(current, {**self.entry, **found, **left})


class StateWatcher:
    def __init__(self, trial: Trial, recorder: Recorder, model: nn.Module) -> None:
        self.recorder = recorder
        self.full = trial.tracing == "full"
        self.restored = frozenset(trial.restored)
        self.lines = LineWatcher(recorder, trial.watched)
        self.is_needed = bool(self.full or self.restored or self.lines.names)
        self.open: list[RegionState] = []  # Those whose forward is running.
        if self.is_needed:
            watched = self.lines.names
            self.finder = StateFinder(model, None if self.full else self.restored | watched, always=watched)

    def read(self, scopes: list[StateScope]) -> StateValues:
        self.lines.check()
        return _read(scopes, None if self.full else self.restored)

    def region(self, region: int, function: Any, args: Any, kwargs: Any) -> RegionState | None:
        if not self.is_needed:
            return None
        with torch._C.DisableTorchFunction():
            return RegionState(self, region, self.finder.of_region(function, args, kwargs))

    @contextlib.contextmanager
    def enabling(self) -> Iterator[None]:
        scopes = self.finder.of_model() if self.full or self.lines.names else []
        before = self.read(scopes)
        self.lines.watch(scopes)
        with self.lines.watching():
            yield
        self.changes(-1, "switching", before, self.read(scopes))

    def changes(self, region: int, moment: str, before: StateValues, after: StateValues) -> StateValues:
        changed: StateValues = {}
        if not self.full:
            return changed
        for name in {**before, **after}:
            old = before.get(name) or _absent(after[name])
            new = after.get(name) or _absent(old)
            if old.token != new.token:
                changed[name] = new
                for _, tensor in tensors_in(new.value, depth=2):
                    self.recorder.name_tensor(identity(tensor), name)
                self.recorder.change(
                    new.descriptor(name, in_place=new.value is old.value),
                    region,
                    moment,
                    before=text(old.shown),
                    after=text(new.shown),
                    in_place=new.value is old.value,
                )
        return changed

    def _retain(
        self, state: tuple[str, str, int, str], region: int, tensor: Tensor, site: frames.Site
    ) -> None:
        with torch._C.DisableTorchFunction():
            self.recorder.retained(
                state, region, tensor=identity(tensor), size=size_in_bytes(tensor), site=site
            )

    def record_retained(self, region: int, values: StateValues, every: bool) -> None:
        """Unless `every`, only the tensors that require a gradient or come by keyword."""
        if not self.full:
            return
        for name, current in values.items():
            if type(current.value) in SIMPLEST or isinstance(
                current.value, (*PLAIN, nn.Module, nn.Parameter)
            ):
                continue
            wanted = every or current.scope.kind == "keyword"
            for _, tensor in tensors_in(current.value, depth=3):
                if not isinstance(tensor, nn.Parameter) and (wanted or tensor.requires_grad):
                    self._retain(current.descriptor(name), region, tensor, ("", 0))

    def results(self, region: int, result: Any) -> None:
        for path, tensor in tensors_in(result):
            self._retain((f"result[{path}]", "container", -1, ""), region, tensor, ("", 0))

    @contextlib.contextmanager
    def stashes(self, region: int) -> Iterator[None]:
        """Records the tensors that a custom Function stores on its ctx."""
        if not self.full:
            yield
            return
        outer = BackwardCFunction.__setattr__

        def set_attribute(ctx: Any, name: str, value: Any) -> None:
            if name not in ("to_save", "non_differentiable"):
                for _, tensor in tensors_in(value):
                    self._retain((f"ctx.{name}", "ctx", -1, ""), region, tensor, frames.here())
            object.__setattr__(ctx, name, value)

        BackwardCFunction.__setattr__ = set_attribute
        try:
            yield
        finally:
            BackwardCFunction.__setattr__ = outer


def resetter(model: nn.Module, names: list[str], loss: Any) -> Callable[[], None]:
    """A function that resets the named state to its present values."""

    def read() -> StateValues:
        return _read(StateFinder(model, names).of_model(loss), set(names)) if names else {}

    first = read()
    kept = {name: keep(current.value, copy=True) for name, current in first.items()}

    def reset() -> None:
        for name, current in (first | read()).items():
            current.scope.write(current.key, kept[name]() if name in kept else ABSENT)

    return reset


def _is_handling_a_call(frame: FrameType) -> bool:
    handlers = ("__torch_function__", "__torch_dispatch__")
    return any(each.f_code.co_name in handlers for each, _ in traceback.walk_stack(frame))


class LineWatcher:
    """Attributes each change of watched state to the subject's line that was running."""

    def __init__(self, recorder: Recorder, names: list[str]) -> None:
        self.recorder, self.names = recorder, frozenset(names)
        self.watches_modes = any(name.endswith("_modes") for name in names)
        self.scopes: list[StateScope] = []
        self.last: StateValues = {}
        self.site: frames.Site = ("", 0)

    def watch(self, scopes: list[StateScope]) -> None:
        self.check()
        self.scopes = [scope for scope in scopes if any(name.startswith(scope.prefix) for name in self.names)]
        self.last = _read(self.scopes, self.names)

    def check(self) -> None:
        if not self.scopes:
            return
        now = _read(self.scopes, self.names)
        for name in {**self.last, **now}:
            new = now.get(name) or _absent(self.last[name])
            if name not in self.last or new.token != self.last[name].token:
                self.recorder.write(name, self.site, text(new.shown))
        self.last = now

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not frames.is_subject(frame.f_code.co_filename):
            return None
        # torch takes a mode off its stack while the mode handles a call.
        if event == "call" and self.watches_modes and _is_handling_a_call(frame):
            return None
        self.check()
        self.site = frames.site_of(frames.subject_frame(frame.f_back) if event == "return" else frame)
        return self._trace

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        earlier = sys.gettrace()
        if self.names:
            sys.settrace(self._trace)
        try:
            yield
        finally:
            sys.settrace(earlier)
