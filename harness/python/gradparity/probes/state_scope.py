"""A group of external state, such as one object's attributes, with ways to read, write and name it."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gradparity.common import source
from gradparity.probes.state_values import ABSENT


@dataclass
class StateScope:
    prefix: str
    kind: str
    module: int
    read: Callable[[], Mapping[Any, Any]]
    write: Callable[[Any, Any], Any]
    # For a key, Python source for its value. It starts from `model`, from an imported module, or
    # from a region's `function`, `args` and `kwargs`.
    expression: Callable[[Any], str]
    # For a key, the source of a getter and a setter. None if only the value's contents can change.
    accessors: Callable[[Any], str] | None = None


def _assign_item(items: Any, key: Any, value: Any) -> None:
    if value is ABSENT:
        items.pop(key, None)
    else:
        items[key] = value


def attribute_accessors(owner: str, name: str) -> str:
    return f"attribute({owner}, {source.quoted(name)})"


def of_attributes(
    prefix: str, kind: str, module: int, items: Any, owner: str, hidden: frozenset[str] = frozenset()
) -> StateScope:
    """`items` is the table that holds the attributes of the object for which `owner` is the source."""
    return StateScope(
        prefix,
        kind,
        module,
        lambda: {key: items[key] for key in items if key not in hidden} if hidden else dict(items),
        lambda key, value: _assign_item(items, key, value),
        lambda key: source.member(owner, str(key)),
        lambda key: attribute_accessors(owner, str(key)),
    )


def of_items(prefix: str, kind: str, module: int, items: Any, owner: str) -> StateScope:
    return StateScope(
        prefix,
        kind,
        module,
        lambda: dict(items),
        lambda key, value: _assign_item(items, key, value),
        lambda key: source.item(owner, key),
        lambda key: f"item({owner}, {source.quoted(key)})",
    )


def of_values(kind: str, module: int, values: dict[str, tuple[Any, str]]) -> StateScope:
    """For variables that cannot be assigned to, such as arguments. Each comes with its source."""
    items = {name: value for name, (value, _) in values.items()}
    return StateScope("", kind, module, lambda: items, lambda *_: None, lambda name: values[name][1])


def assign_attribute(owner: Any, name: str, value: Any) -> None:
    if value is not ABSENT:
        setattr(owner, name, value)
    elif hasattr(owner, name):
        delattr(owner, name)


def of_patches(prefix: str, namespace: Any, owner: str) -> StateScope:
    """The functions and flags of a library's module or class that are not what they are now.

    A namespace such as `torch` has thousands of entries, so those that stay the same are left out.
    """
    items = vars(namespace)
    original = dict(items)

    def read() -> dict[str, Any]:
        if len(items) == len(original) and all(map(operator.is_, items.values(), original.values())):
            return {}
        return {
            key: value
            for key, value in items.items()
            if value is not original.get(key) and (callable(value) or isinstance(value, bool))
        }

    def write(key: str, value: Any) -> None:
        assign_attribute(namespace, key, original.get(key, ABSENT) if value is ABSENT else value)

    scope = of_attributes(prefix, "global", -1, items, owner)
    scope.read, scope.write = read, write
    return scope
