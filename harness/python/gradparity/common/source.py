"""Python source text, for the remedies and scripts that a user gets, and a way to run it."""

import contextlib
import json
import keyword
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch

from gradparity.common.errors import delegate

# The module with the user's `build`. They may paste a remedy into that file, and run it as a script.
subject_module = ""


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def submodule(path: str) -> str:
    return f"model.get_submodule({quoted(path)})" if path else "model"


def python_module(name: str) -> str:
    if name == subject_module:
        return f'sys.modules.get({quoted(name)}, sys.modules["__main__"])'
    return f"sys.modules[{quoted(name)}]"


def member(owner: str, name: str) -> str:
    is_name = name.isidentifier() and not keyword.iskeyword(name)
    return f"{owner}.{name}" if is_name else f"vars({owner})[{quoted(name)}]"


def item(owner: str, key: Any) -> str:
    return f"{owner}[{quoted(key) if isinstance(key, str) else repr(key)}]"


def cell(owner: str, function: FunctionType, name: str) -> str:
    return f"{owner}.__closure__[{function.__code__.co_freevars.index(name)}].cell_contents"


def run(code: str, **variables: Any) -> None:
    """Runs it as the subject's own code, so that what it raises is the subject's."""
    delegate(exec, code, {"__name__": "remedy", **variables})


@contextlib.contextmanager
def preserved(variables: list[str]) -> Iterator[None]:
    """Afterwards, global variables such as `torch.utils.checkpoint.checkpoint` are as before."""
    names = {"sys": sys, "torch": torch}
    before = {variable: eval(variable, names) for variable in variables}
    try:
        yield
    finally:
        for variable, value in before.items():
            exec(f"{variable} = value", {**names, "value": value})
