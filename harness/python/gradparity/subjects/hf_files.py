"""Reads the transformers subjects that are stored: in a file, in a folder or on the hub."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

import gradparity._models as _models
from gradparity.common.subject import BadSubject
from gradparity.subjects import hf_config


@contextlib.contextmanager
def refusing(prefix: str, kind: type[Exception]) -> Iterator[None]:
    """Reports an error of this kind as bad input. An absent library is not the input's fault."""
    try:
        yield
    except ImportError:
        raise
    except kind as error:
        raise BadSubject(prefix + hf_config.one_line(error)) from error


def offline() -> Any:
    """Some configs name a hub model, which the library would fetch unasked."""
    return mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def source_of(name: str) -> Path | str | None:
    """The config file or the hub id that a subject names, or None if it names an architecture."""
    word = name.removeprefix("hf:")
    if word != name and "/" not in word:
        hf_config.check_architecture(word)
        return None
    path = Path(word)
    if word != name and not path.exists() and not word.startswith(("/", ".")) and path.suffix != ".json":
        return word
    return path / "config.json" if path.is_dir() else path


def fetch(hub_id: str, weights: bool, code: bool) -> Path:
    """Downloads a config, with its weights and code only if asked, and never a pickle.

    The id may end in `@` and a branch, a tag or a commit.
    """
    patterns = ["model*.safetensors", "model.safetensors.index.json"] * weights + ["*.py"] * code
    repository, _, revision = hub_id.partition("@")
    with refusing(f"hf:{hub_id}: cannot fetch it from the hub: ", Exception):
        file = Path(huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None))
        if patterns:
            try:
                huggingface_hub.snapshot_download(
                    repository, revision=file.parent.name, allow_patterns=patterns
                )
            except Exception:
                # Given a commit, it lists the repository even when offline, and whatever is in the cache.
                if not any(any(file.parent.glob(pattern)) for pattern in patterns):
                    raise
    return file


def read(file: Path) -> str:
    with refusing("", RuntimeError):
        return _models.read_config(file)


def stored(name: str, file: Path, trust_remote_code: bool) -> tuple[Any, Any]:
    """The class and the config in a file."""
    text = read(file)
    config_class, cls = classes_in(name, json.loads(text), str(file.parent), trust_remote_code)
    defaults = "{}"
    with contextlib.suppress(Exception):  # Not every config class has defaults.
        defaults = hf_config.to_json(hf_config.default_config(config_class))
    # Each config class has its own checks, and its own exceptions.
    with refusing(f"{name}: invalid config: ", Exception):
        return cls, config_class.from_dict(hf_config.from_json(_models.restore_integers(text, defaults)))


def classes_in(name: str, settings: dict[str, Any], folder: str, trust_remote_code: bool) -> tuple[Any, Any]:
    model_type, names = settings["model_type"], settings.get("architectures") or []
    code, known = settings.get("auto_map") or {}, hf_config.classes_by_type()
    models = [path for auto, path in code.items() if auto.startswith("AutoModel")]
    if models and trust_remote_code:
        path = next((path for path in models if path.rpartition(".")[2] in names), models[0])
        with refusing(f"{name}: cannot load the model's own code: ", OSError):
            cls: Any = get_class_from_dynamic_module(path, folder)
        return cls.config_class, cls
    if models and (model_type not in known or (names and names[0] not in dir(transformers))):
        raise BadSubject(f"{name}: the model brings its own code; pass --trust-remote-code to run it")
    if model_type not in known:
        nearest = _models.nearest(model_type, list(known))
        raise BadSubject(f"{name}: unknown model type '{model_type}': did you mean '{nearest}'?")
    listed = [head for _, head in known[model_type]]
    cls = getattr(transformers, names[0], None) if names else hf_config.natural_class(model_type)
    if not hasattr(cls, "config_class"):
        nearest = _models.nearest(names[0], listed)
        raise BadSubject(f"{name}: unknown class '{names[0]}': did you mean '{nearest}'?")
    if cls.__name__ not in listed and cls.config_class.model_type != model_type:
        raise BadSubject(f"{name}: {cls.__name__} is no class of the model type '{model_type}'")
    return transformers.CONFIG_MAPPING[model_type], cls
