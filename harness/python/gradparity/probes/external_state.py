"""Finds external state: what a region can read that autograd does not track."""

import contextvars
import functools
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from gradparity.common import source
from gradparity.common.frames import TRAINER_PACKAGES, is_own
from gradparity.probes import settings
from gradparity.probes.state_scope import (
    StateScope,
    assign_attribute,
    attribute_accessors,
    of_attributes,
    of_items,
    of_patches,
    of_values,
)
from gradparity.probes.state_values import ABSENT, GENERATORS, PLAIN, SIMPLEST

_MODULE_OWN = frozenset(name for name in vars(nn.Module()) if not name.startswith(("training", "_forward_")))
_PYTHON_OWN = frozenset(["__builtins__", "__spec__", "__loader__", "__warningregistry__", "__slotnames__"])
_NOT_STATE = ("logging", "torch.distributed", *TRAINER_PACKAGES)
_DEPTH = 6
_MOST_ITEMS = 256
# Each region would otherwise read every block, which takes time in the square of the depth.
_MOST_BLOCKS_ALWAYS_READ = 8


def _is_own(module_name: str | None) -> bool:
    return is_own(getattr(sys.modules.get(module_name or ""), "__file__", None) or "<")


def _of_cells(function: FunctionType, module: int, owner: str) -> StateScope:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return StateScope(
        "",
        "closure",
        module,
        lambda: {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()},
        lambda name, value: setattr(cells[name], "cell_contents", value),
        lambda name: source.cell(owner, function, name),
        lambda name: attribute_accessors(*source.cell(owner, function, name).rsplit(".", 1)),
    )


def _of_variable(name: str, variable: contextvars.ContextVar[Any], owner: str) -> StateScope:
    return StateScope(
        f"{name}.",
        "global",
        -1,
        lambda: {"get()": variable.get(ABSENT)},
        lambda _, value: variable.set(value),
        lambda _: f"{owner}.get()",
        lambda _: f"({owner}.get, {owner}.set)",
    )


def _of_object(prefix: str, kind: str, module: int, value: Any, owner: str) -> StateScope:
    if hasattr(value, "__dict__"):
        return of_attributes(prefix, kind, module, vars(value), owner)
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    scope = of_attributes(prefix, kind, module, {}, owner)
    scope.read = lambda: {name: getattr(value, name) for name in slots if hasattr(value, name)}
    scope.write = functools.partial(assign_attribute, value)
    return scope


def _of_requires_grad(prefix: str, index: int, module: nn.Module, owner: str) -> StateScope:
    def parameter(key: str) -> str:
        return source.member(owner, key.removesuffix(".requires_grad"))

    def read() -> dict[str, bool]:
        found = module._parameters.items()
        return {f"{name}.requires_grad": each.requires_grad for name, each in found if each is not None}

    def write(key: str, value: bool) -> None:
        tensor = module._parameters.get(key.removesuffix(".requires_grad"))
        if tensor is not None and tensor.is_leaf and value is not ABSENT:
            tensor.requires_grad = value

    return StateScope(
        prefix,
        "attribute",
        index,
        read,
        write,
        lambda key: f"{parameter(key)}.requires_grad",
        lambda key: attribute_accessors(parameter(key), "requires_grad"),
    )


class StateFinder:
    """Knows a model's modules. With `wanted`, it finds only scopes that may hold state with these names.

    A block of a long list of modules is read only by the regions that call it or refer to it, unless
    it holds state that is named in `always`.
    """

    def __init__(
        self, model: nn.Module, wanted: Collection[str] | None = None, always: Collection[str] = ()
    ) -> None:
        self.prefixes = None if wanted is None else _prefixes(wanted)
        self.modules = {
            id(module): (index, path) for index, (path, module) in enumerate(model.named_modules())
        }
        self.blocks: dict[int, list[nn.Module]] = {}  # For each module of such a block, all of them.
        always_read = _prefixes(always)
        for module in model.modules():
            if _is_long_list(module) and id(module) not in self.blocks:
                for block in module.children():
                    if f"{self.modules[id(block)][1]}." not in always_read:
                        members = list(block.modules())
                        self.blocks.update(dict.fromkeys(map(id, members), members))
        self.others = [module for module in model.modules() if id(module) not in self.blocks]
        on_gpu = any(parameter.is_cuda for parameter in model.parameters())
        classes = dict.fromkeys(map(type, model.modules()))
        self.settings = self.chosen([*settings.scopes("cuda" if on_gpu else "cpu"), *_library_code(classes)])

    def is_wanted(self, prefix: str) -> bool:
        return self.prefixes is None or prefix in self.prefixes

    def chosen(self, scopes: list[StateScope]) -> list[StateScope]:
        return [scope for scope in scopes if self.is_wanted(scope.prefix)]

    def of_region(self, function: Any, args: Any = (), kwargs: Any = None) -> "Walk":
        walk = Walk(self)
        # The region's arguments come first, so that a tensor is named by how it was passed in.
        walk.visit(function, "function", "function", "closure", -1, 0)
        walk.arguments(args, kwargs or {}, "args", "kwargs", "container", -1, 0)
        for module in self.others:
            walk.module(module)
        walk.scopes += self.settings
        return walk

    def of_model(self, function: Any = None) -> list[StateScope]:
        walk = self.of_region(function)
        for members in self.blocks.values():
            walk.block(members[0])
        return walk.take()


def _prefixes(names: Collection[str]) -> set[str]:
    return {name[: i + 1] for name in names for i, char in enumerate(name) if char == "."} | {""}


def _is_long_list(module: nn.Module) -> bool:
    is_list = isinstance(module, nn.ModuleList | nn.Sequential | nn.ModuleDict)
    return is_list and len(module._modules) > _MOST_BLOCKS_ALWAYS_READ


def _library_code(classes: Collection[type]) -> Iterator[StateScope]:
    """The installed classes that a model is made of, and the Python modules that define them."""
    installed = [cls for cls in classes if not _is_own(cls.__module__) and cls.__module__ in sys.modules]
    for cls in installed:
        owner = f"{source.python_module(cls.__module__)}.{cls.__qualname__}"
        yield of_patches(f"{cls.__name__}.", cls, owner)
    for name in dict.fromkeys(cls.__module__ for cls in installed):
        yield of_patches(f"{name}.", sys.modules[name], source.python_module(name))


class Walk:
    """Collects the scopes that one region can reach. `where` is always the source of a value."""

    def __init__(self, finder: StateFinder) -> None:
        self.finder = finder
        self.scopes: list[StateScope] = []
        self.seen: set[int] = set()

    def take(self) -> list[StateScope]:
        """The scopes that were found since the last call."""
        found, self.scopes = self.scopes, []
        return self.finder.chosen(found)

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self.seen
        self.seen.add(id(value))
        return is_new

    def _add(self, scope: StateScope, depth: int) -> None:
        self.scopes.append(scope)
        for key, value in scope.read().items():
            if type(value) not in SIMPLEST and not isinstance(value, Tensor):
                name = f"{scope.prefix}{key}"
                self.visit(value, name, scope.expression(key), scope.kind, scope.module, depth + 1)

    def block(self, module: nn.Module) -> None:
        """Adds the block of a long list that this module is a part of, if there is one."""
        members = self.finder.blocks.get(id(module), [])
        if members and self._is_new(members):
            for member in members:
                self.module(member)

    def module(self, module: nn.Module) -> None:
        if id(module) not in self.finder.modules or not self._is_new(module):
            return
        index, path = self.finder.modules[id(module)]
        prefix, where = f"{path or 'model'}.", source.submodule(path)
        if self.finder.is_wanted(prefix):
            self._add(of_attributes(prefix, "attribute", index, vars(module), where, _MODULE_OWN), 1)
            if module._buffers:
                self.scopes.append(of_attributes(prefix, "buffer", index, module._buffers, where))
            if module._parameters:
                self.scopes.append(
                    of_items(prefix, "parameter", index, module._parameters, f"{where}._parameters")
                )
                self.scopes.append(_of_requires_grad(prefix, index, module, where))
            if module._modules and not _is_long_list(module):
                self.scopes.append(of_attributes(prefix, "attribute", index, module._modules, where))
        self.visit(type(module), "", f"type({where})", "global", -1, 1)

    def arguments(
        self, args: Any, kwargs: Any, where: str, where_named: str, kind: str, module: int, depth: int
    ) -> None:
        named = {key: (value, source.item(where_named, key)) for key, value in kwargs.items()}
        self._add(of_values("keyword", module, named), depth)
        label = "args" if kind == "container" else "partial.args"
        placed = {
            f"{label}[{index}]": (value, f"{where}[{index}]")
            for index, value in enumerate(args)
            if kind != "container" or not isinstance(value, Tensor)
        }
        self._add(of_values(kind, module, placed), depth)

    def visit(self, value: Any, name: str, where: str, kind: str, module: int, depth: int) -> None:
        if isinstance(value, (*PLAIN, *GENERATORS, Tensor)) or depth > _DEPTH:
            return
        if id(value) in self.finder.modules:
            self.block(value)
            return
        if not self._is_new(value):
            return
        inner: list[tuple[Any, str, str]] = []
        if isinstance(value, Mapping):
            items = list(value.items())[:_MOST_ITEMS]
            inner = [(item, f"{name}[{key!r}]", source.item(where, key)) for key, item in items]
        elif isinstance(value, list | tuple | deque):
            inner = [(item, f"{name}[{i}]", f"{where}[{i}]") for i, item in zip(range(_MOST_ITEMS), value)]
        elif isinstance(value, functools.partial):
            self.arguments(
                value.args, value.keywords, f"{where}.args", f"{where}.keywords", "closure", module, depth
            )
            inner = [(value.func, name, f"{where}.func")]
        elif isinstance(value, MethodType):
            inner = [
                (value.__func__, name, f"{where}.__func__"),
                (value.__self__, f"{name}.self", f"{where}.__self__"),
            ]
        elif isinstance(value, FunctionType):
            self._function(value, where, module, depth)
        elif isinstance(value, ModuleType):
            self._own_module(value.__name__, depth)
        elif isinstance(value, contextvars.ContextVar):
            self._add(_of_variable(name, value, where), depth)
        elif isinstance(value, type):
            self._own_class(value, where, depth)
        elif (hasattr(value, "__dict__") or _is_own(type(value).__module__)) and not type(
            value
        ).__module__.startswith(_NOT_STATE):
            if kind != "global":
                kind = "cache" if "cache" in type(value).__name__.lower() or kind == "cache" else "attribute"
            self._add(_of_object(f"{name}.", kind, module, value, where), depth)
            self.visit(type(value), name, f"type({where})", kind, module, depth)
        is_container = isinstance(value, dict | list | deque | set)
        if (
            is_container
            and _is_own(type(value).__module__)
            and getattr(value, "__dict__", value) is not value
        ):
            self._add(_of_object(f"{name}.", kind, module, value, where), depth)
        for item, item_name, item_where in inner:
            self.visit(item, item_name, item_where, kind, module, depth + 1)

    def _function(self, function: FunctionType, where: str, module: int, depth: int) -> None:
        if function.__module__ and function.__module__.startswith(("torch.", "gradparity.")):
            return
        self._add(_of_cells(function, module, where), depth)
        defaults = {
            f"{function.__name__} default {index}": (value, f"{where}.__defaults__[{index}]")
            for index, value in enumerate(function.__defaults__ or ())
        }
        self._add(of_values("closure", module, defaults), depth)
        self._own_module(function.__module__, depth)

    def _own_module(self, name: str | None, depth: int) -> None:
        if name and _is_own(name) and self._is_new(variables := vars(sys.modules[name])):
            scope = of_attributes(
                f"{name}.", "global", -1, variables, source.python_module(name), _PYTHON_OWN
            )
            self._add(scope, min(depth, 2))

    def _own_class(self, cls: type, where: str, depth: int) -> None:
        if not _is_own(cls.__module__):
            return
        scope = of_attributes(f"{cls.__name__}.", "global", -1, vars(cls), where, _PYTHON_OWN)
        scope.write = functools.partial(assign_attribute, cls)
        self._add(scope, min(depth, 2))
        self._own_module(cls.__module__, depth)
        for base in cls.__bases__:
            self.visit(
                base, "", f"{source.python_module(base.__module__)}.{base.__qualname__}", "global", -1, depth
            )
