"""Records how external state changes around each region, and restores it for recomputation if asked."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from gradparity._engine import Recorder, Trial
from gradparity.common import frames
from gradparity.common.tensors import size_in_bytes, tensors_in
from gradparity.probes import external_state
from gradparity.probes.external_state import StateScope
from gradparity.probes.state_values import ABSENT, GENERATORS, PLAIN, SIMPLEST, keep, text, token
from gradparity.probes.tracing import identity


class StateValue(NamedTuple):
    scope: StateScope
    key: Any
    value: Any
    token: Any
    shown: Any  # A copy of a container, which may have changed by the time that its text is needed.

    def descriptor(self, name: str) -> tuple[str, str, int]:
        return (
            name,
            "generator" if isinstance(self.value, GENERATORS) else self.scope.kind,
            self.scope.module,
        )


StateValues = dict[str, StateValue]


def _read(scopes: list[StateScope], only: list[str] | None = None) -> StateValues:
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
    def __init__(self, watcher: "StateWatcher", region: int, scopes: list[StateScope]) -> None:
        self.watcher, self.region, self.scopes = watcher, region, scopes
        self.entry: StateValues = {}
        self.kept: dict[str, Callable[[], Any]] = {}

    def _keep(self, values: StateValues, copy: bool) -> dict[str, Callable[[], Any]]:
        with torch._C.DisableTorchFunction():
            return {
                name: keep(values[name].value, copy) for name in self.watcher.trial.restored if name in values
            }

    def _put(self, kept: dict[str, Callable[[], Any]], values: StateValues) -> None:
        with torch._C.DisableTorchFunction():
            for name in set(self.watcher.trial.restored) & set(values):
                values[name].scope.write(values[name].key, kept[name]() if name in kept else ABSENT)

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        self.entry = self.watcher.read(self.scopes)
        self.kept = self._keep(self.entry, copy=True)
        self.watcher.record_retained(self.region, self.entry, every=False)
        try:
            yield
        finally:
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
    def __init__(self, trial: Trial, recorder: Recorder, model: nn.Module, indices: dict[int, int]) -> None:
        self.trial, self.recorder, self.model, self.indices = trial, recorder, model, indices
        self.full = trial.tracing == "full"
        self.wanted = None if self.full else [*trial.restored, *trial.watched]
        self.lines = LineWatcher(recorder, trial.watched)

    def read(self, scopes: list[StateScope]) -> StateValues:
        self.lines.check()
        return _read(scopes, None if self.full else self.trial.restored)

    def region(self, region: int, function: Any, args: Any, kwargs: Any) -> RegionState | None:
        if not (self.full or self.trial.restored or self.trial.watched):
            return None
        with torch._C.DisableTorchFunction():
            scopes = external_state.find(self.model, self.indices, self.wanted, function, args, kwargs)
        self.lines.watch(scopes)
        return RegionState(self, region, scopes)

    @contextlib.contextmanager
    def enabling(self) -> Iterator[None]:
        needed = self.full or self.trial.watched
        scopes = external_state.find(self.model, self.indices, self.wanted) if needed else []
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
                self.recorder.change(
                    new.descriptor(name),
                    region,
                    moment,
                    before=text(old.shown),
                    after=text(new.shown),
                    in_place=new.value is old.value,
                )
        return changed

    def _retain(self, state: tuple[str, str, int], region: int, tensor: Tensor, site: frames.Site) -> None:
        with torch._C.DisableTorchFunction():
            self.recorder.retained(
                state, region, tensor=identity(tensor), size=size_in_bytes(tensor), site=site
            )

    def record_retained(self, region: int, values: StateValues, every: bool) -> None:
        """Unless `every`, only the tensors that require a gradient or come by keyword."""
        if not self.full:
            return
        for name, current in values.items():
            if isinstance(current.value, (*PLAIN, nn.Module, nn.Parameter)):
                continue
            wanted = every or current.scope.kind == "keyword"
            for _, tensor in tensors_in(current.value, depth=3):
                if not isinstance(tensor, nn.Parameter) and (wanted or tensor.requires_grad):
                    self._retain(current.descriptor(name), region, tensor, ("", 0))

    def results(self, region: int, result: Any) -> None:
        for path, tensor in tensors_in(result):
            self._retain((f"result[{path}]", "container", -1), region, tensor, ("", 0))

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
                    self._retain((f"ctx.{name}", "ctx", -1), region, tensor, frames.here())
            object.__setattr__(ctx, name, value)

        BackwardCFunction.__setattr__ = set_attribute
        try:
            yield
        finally:
            BackwardCFunction.__setattr__ = outer


def resetter(model: nn.Module, names: list[str], loss: Any) -> Callable[[], None]:
    """A function that resets the named state to its present values."""

    def read() -> StateValues:
        return _read(external_state.find(model, {}, names, loss), names) if names else {}

    first = read()
    kept = {name: keep(current.value, copy=True) for name, current in first.items()}

    def reset() -> None:
        for name, current in (first | read()).items():
            current.scope.write(current.key, kept[name]() if name in kept else ABSENT)

    return reset


class LineWatcher:
    """Attributes each change of watched state to the subject's line that was running."""

    def __init__(self, recorder: Recorder, names: list[str]) -> None:
        self.recorder, self.names = recorder, names
        self.scopes: list[StateScope] = []
        self.last: StateValues = {}
        self.site: frames.Site = ("", 0)

    def watch(self, scopes: list[StateScope]) -> None:
        self.check()
        self.scopes = [scope for scope in scopes if any(name.startswith(scope.prefix) for name in self.names)]
        self.last = _read(self.scopes, self.names)

    def check(self) -> None:
        now = _read(self.scopes, self.names)
        for name in {**self.last, **now}:
            new = now.get(name) or _absent(self.last[name])
            if name not in self.last or new.token != self.last[name].token:
                self.recorder.write(name, self.site, text(new.shown))
        self.last = now

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not frames.is_subject(frame.f_code.co_filename):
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
