"""The optional libraries: importing them, and their versions."""

import importlib
import platform
from importlib import metadata
from types import ModuleType

from gradparity.common.subject import Unsupported

_REPORTED = [
    "torch",
    "transformers",
    "peft",
    "deepspeed",
    "opendelta",
    "torch_xla",
    "bmtrain",
    "timm",
    "diffusers",
]


def need(name: str) -> ModuleType:
    """Imports a library, or says how to get it."""
    package = name.partition(".")[0]
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise Unsupported(f"{package} is not installed: pip install {package}") from None
        raise Unsupported(f"{name} cannot be imported here: {type(error).__name__}: {error}") from error


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _REPORTED:
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
