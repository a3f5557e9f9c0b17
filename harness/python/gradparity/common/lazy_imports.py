"""Finds the modules of libraries that a trial imports, so that later trials can share that work."""

import os
import sys
from typing import Any

from gradparity.common import frames


def _surroundings() -> tuple[list[str], dict[bytes, bytes]]:
    """What an import may depend on."""
    return list(sys.path), dict(vars(os.environ)["_data"])


class LazyImports:
    """A finder for sys.meta_path that finds nothing, and notes each name that it is asked for."""

    def __init__(self) -> None:
        self.at_first = _surroundings()
        self.names: list[str] = []
        self.is_changed = False
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        # The subject may set a variable for the library that it imports next.
        self.is_changed = self.is_changed or _surroundings() != self.at_first
        if not self.is_changed:
            self.names.append(name)

    def finish(self) -> list[str]:
        """The modules in order, up to the first of the user's own, which may have set up the rest."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        found = []
        for name in self.names:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if not isinstance(file, str):
                continue
            if frames.is_own(file) or name.partition(".")[0] in frames.own_packages:
                break
            found.append(name)
        return found
