"""Records how slots change around each region, and restores them for recomputation when asked."""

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
from gradparity.probes import slots
from gradparity.probes.slot_values import ABSENT, GENERATORS, PLAIN, SIMPLEST, keep, text, token
from gradparity.probes.slots import Store
from gradparity.probes.tracing import identity


class Reading(NamedTuple):
    store: Store
    key: Any
    value: Any
    token: Any
    shown: Any  # A copy of a container, which may have changed by the time that its text is needed.

    def slot(self, name: str) -> tuple[str, str, int]:
        return (
            name,
            "generator" if isinstance(self.value, GENERATORS) else self.store.holder,
            self.store.module,
        )


Readings = dict[str, Reading]


def _read(stores: list[Store], only: list[str] | None = None) -> Readings:
    found: Readings = {}
    with torch._C.DisableTorchFunction():
        for store in stores:
            for key, value in store.read().items():
                name = f"{store.prefix}{key}"
                if (only is None or name in only) and name not in found:
                    if type(value) in SIMPLEST:
                        found[name] = Reading(store, key, value, value, value)
                    else:
                        shown = value.copy() if type(value) in (dict, list) else value
                        found[name] = Reading(store, key, value, token(value), shown)
    return found


def _absent(like: Reading) -> Reading:
    return Reading(like.store, like.key, ABSENT, ABSENT, ABSENT)


class RegionState:
    def __init__(self, watcher: "StateWatcher", region: int, stores: list[Store]) -> None:
        self.watcher, self.region, self.stores = watcher, region, stores
        self.entry: Readings = {}
        self.kept: dict[str, Callable[[], Any]] = {}

    def _keep(self, readings: Readings, copy: bool) -> dict[str, Callable[[], Any]]:
        with torch._C.DisableTorchFunction():
            return {
                name: keep(readings[name].value, copy)
                for name in self.watcher.trial.restored
                if name in readings
            }

    def _put(self, kept: dict[str, Callable[[], Any]], readings: Readings) -> None:
        with torch._C.DisableTorchFunction():
            for name in set(self.watcher.trial.restored) & set(readings):
                readings[name].store.write(readings[name].key, kept[name]() if name in kept else ABSENT)

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        self.entry = self.watcher.read(self.stores)
        self.kept = self._keep(self.entry, copy=True)
        self.watcher.holdings(self.region, self.entry, every=False)
        try:
            yield
        finally:
            changed = self.watcher.changes(self.region, "forward", self.entry, self.watcher.read(self.stores))
            self.watcher.holdings(self.region, changed, every=True)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        found = self.watcher.read(self.stores)
        self.watcher.changes(self.region, "between", self.entry, found)
        current = self._keep(found, copy=False)
        self._put(self.kept, {**self.entry, **found})
        try:
            yield
        finally:
            left = self.watcher.read(self.stores)
            self.watcher.changes(self.region, "recomputation", found, left)
            self._put(current, {**self.entry, **found, **left})


class StateWatcher:
    def __init__(self, trial: Trial, recorder: Recorder, model: nn.Module, indices: dict[int, int]) -> None:
        self.trial, self.recorder, self.model, self.indices = trial, recorder, model, indices
        self.full = trial.tracing == "full"
        self.wanted = None if self.full else [*trial.restored, *trial.watched]
        self.lines = LineWatcher(recorder, trial.watched)

    def read(self, stores: list[Store]) -> Readings:
        self.lines.check()
        return _read(stores, None if self.full else self.trial.restored)

    def region(self, region: int, function: Any, args: Any, kwargs: Any) -> RegionState | None:
        if not (self.full or self.trial.restored or self.trial.watched):
            return None
        with torch._C.DisableTorchFunction():
            stores = slots.find(self.model, self.indices, self.wanted, function, args, kwargs)
        self.lines.adopt(stores)
        return RegionState(self, region, stores)

    @contextlib.contextmanager
    def switching(self) -> Iterator[None]:
        stores = slots.find(self.model, self.indices, self.wanted) if self.full or self.trial.watched else []
        before = self.read(stores)
        self.lines.adopt(stores)
        with self.lines.watching():
            yield
        self.changes(-1, "switching", before, self.read(stores))

    def changes(self, region: int, moment: str, before: Readings, after: Readings) -> Readings:
        changed: Readings = {}
        for name in {**before, **after} if self.full else ():
            old = before.get(name) or _absent(after[name])
            new = after.get(name) or _absent(old)
            if old.token != new.token:
                changed[name] = new
                self.recorder.change(
                    new.slot(name),
                    region,
                    moment,
                    before=text(old.shown),
                    after=text(new.shown),
                    in_place=new.value is old.value,
                )
        return changed

    def _hold(self, slot: tuple[str, str, int], region: int, tensor: Tensor, site: frames.Site) -> None:
        with torch._C.DisableTorchFunction():
            self.recorder.holding(
                slot, region, tensor=identity(tensor), size=size_in_bytes(tensor), site=site
            )

    def holdings(self, region: int, readings: Readings, every: bool) -> None:
        """Unless `every`, only the tensors that require a gradient or come by keyword."""
        for name, reading in readings.items() if self.full else ():
            if isinstance(reading.value, (*PLAIN, nn.Module, nn.Parameter)):
                continue
            wanted = every or reading.store.holder == "keyword"
            for _, tensor in tensors_in(reading.value, depth=3):
                if not isinstance(tensor, nn.Parameter) and (wanted or tensor.requires_grad):
                    self._hold(reading.slot(name), region, tensor, ("", 0))

    def results(self, region: int, result: Any) -> None:
        for path, tensor in tensors_in(result):
            self._hold((f"result[{path}]", "container", -1), region, tensor, ("", 0))

    @contextlib.contextmanager
    def stashes(self, region: int) -> Iterator[None]:
        """Sees the tensors that a custom Function stores on its ctx."""
        if not self.full:
            yield
            return
        outer = BackwardCFunction.__setattr__

        def store(ctx: Any, name: str, value: Any) -> None:
            for _, tensor in tensors_in(value) if name not in ("to_save", "non_differentiable") else ():
                self._hold((f"ctx.{name}", "ctx", -1), region, tensor, frames.here())
            object.__setattr__(ctx, name, value)

        BackwardCFunction.__setattr__ = store
        try:
            yield
        finally:
            BackwardCFunction.__setattr__ = outer


def resetter(model: nn.Module, names: list[str], loss: Any) -> Callable[[], None]:
    """A function that puts these slots back as they are now."""

    def read() -> Readings:
        return _read(slots.find(model, {}, names, loss), names) if names else {}

    first = read()
    kept = {name: keep(reading.value, copy=True) for name, reading in first.items()}

    def reset() -> None:
        for name, reading in (first | read()).items():
            reading.store.write(reading.key, kept[name]() if name in kept else ABSENT)

    return reset


class LineWatcher:
    """Blames each change of a watched slot on the subject's line that was running."""

    def __init__(self, recorder: Recorder, names: list[str]) -> None:
        self.recorder, self.names = recorder, names
        self.stores: list[Store] = []
        self.last: Readings = {}
        self.site: frames.Site = ("", 0)

    def adopt(self, stores: list[Store]) -> None:
        self.check()
        self.stores = [scope for scope in stores if any(name.startswith(scope.prefix) for name in self.names)]
        self.last = _read(self.stores, self.names)

    def check(self) -> None:
        now = _read(self.stores, self.names)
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
