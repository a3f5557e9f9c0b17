"""Writes the function that builds a user's subject in a script, by importing it."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from gradparity.common import source
from gradparity.common.subject import Subject


def _importing(place: str, module: ModuleType) -> list[str]:
    """Under the name that the module has here, since remedies refer to it by that."""
    name = source.quoted(module.__name__)
    if not place.endswith(".py"):
        return ['sys.path[:0] = ["", str(project())]', f"subject = importlib.import_module({name})"]
    folders = ", ".join(f"str(file.parents[{level}])" for level in sorted({0, module.__name__.count(".")}))
    return [
        f"file = Path({source.quoted(os.path.normpath(place))}).expanduser()",
        "if not file.exists():",
        "    os.chdir(project())",
        "file = file.absolute()",
        f'sys.path[:0] = [{folders}, ""]',
        f"spec = importlib.util.spec_from_file_location({name}, file)",
        "subject = sys.modules[spec.name] = importlib.util.module_from_spec(spec)",
        "spec.loader.exec_module(subject)",
    ]


def _training_mode(subject: Subject) -> list[str]:
    if not subject.notes:
        return []
    in_eval = [path for path, module in subject.model.named_modules() if not module.training]
    return ["model.train()", *(f"{source.submodule(path)}.training = False" for path in in_eval)]


def build_code(subject: Subject, result: Any, place: str, module: ModuleType, function: str) -> str:
    """`result` is what the user's function returned."""
    lines, call = _importing(place, module), f"{source.member('subject', function)}()"
    if not isinstance(result, Mapping):
        lines += [f"model, inputs = {call}", *_training_mode(subject), "return model, [inputs], None, None"]
        return "\n".join(lines)
    count = len(subject.batches)
    batches = '[given["inputs"]]'
    if callable(result.get("batches")):
        batches = f'[given["batches"](index) for index in range({count})]'
    elif "batches" in result:
        batches = f'list(itertools.islice(given["batches"], {count}))'
    lines += [f"given = {call}", 'model = given["model"]', f"batches = {batches}", *_training_mode(subject)]
    return "\n".join([*lines, 'return model, batches, given.get("loss"), given.get("enable_checkpointing")'])
