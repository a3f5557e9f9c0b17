"""Finds the class and the config that the name of a transformers subject stands for."""

import functools
import json
from pathlib import Path
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto import modeling_auto

from gradparity import _models
from gradparity.subject import BadSubject


def to_json(config: Any) -> str:
    """JSON has no infinity, so it is written as transformers writes it in config.json."""
    text = json.dumps(config.to_dict(), default=str)
    return json.dumps(json.loads(text, parse_constant=lambda name: {"__float__": name}))


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=lambda x: float(x["__float__"]) if "__float__" in x else x)


@functools.cache
def classes_by_type() -> dict[str, list[tuple[str, str]]]:
    """For each model type, its tasks and their class names."""
    found: dict[str, list[tuple[str, str]]] = {}
    for title, mapping in vars(modeling_auto).items():
        if title.startswith("MODEL_") and title.endswith("_MAPPING_NAMES"):
            task = title.removesuffix("_MAPPING_NAMES").removeprefix("MODEL").removeprefix("_FOR_")
            for model_type, names in mapping.items():
                for name in [names] if isinstance(names, str) else names:
                    found.setdefault(model_type, []).append((task or "BASE", name))
    return {key: found[key] for key in sorted(found) if key in transformers.CONFIG_MAPPING}


def heads(model_type: str) -> list[Any]:
    return [
        _models.Head(task, name, getattr(cls, "supports_gradient_checkpointing", False))
        for task, name in classes_by_type().get(model_type, [])
        if (cls := getattr(transformers, name, None))
    ]


def natural_class(model_type: str) -> Any:
    if not (choices := heads(model_type)):
        raise ImportError(f"transformers exports no model class for the type '{model_type}'")
    return getattr(transformers, _models.natural_class(model_type, choices))


def source_of(name: str) -> str | None:
    """The config file or hub id that a subject names, or None if it names an architecture."""
    if not name.startswith("hf:"):
        file = Path(name) / "config.json" if Path(name).is_dir() else Path(name)
        if not file.is_file():
            raise BadSubject(f"{file}: no such file")
        return str(file)
    word = name.removeprefix("hf:")
    if "/" in word:
        return source_of(word) if Path(word).exists() else word
    if word not in classes_by_type() and word not in dir(transformers):
        classes = [head for pairs in classes_by_type().values() for _, head in pairs]
        nearest = _models.nearest(word, ["all", *classes_by_type(), *classes])
        raise BadSubject(f"unknown architecture '{name}': did you mean 'hf:{nearest}'?")
    return None


def architecture_class(name: str) -> Any:
    word = name.removeprefix("hf:")
    if word in classes_by_type():
        return natural_class(word)
    cls = getattr(transformers, word)
    if getattr(cls, "is_dummy", False):
        cls()  # Raises, and names the library that is missing.
    if not (isinstance(cls, type) and getattr(cls, "config_class", None) and hasattr(cls, "forward")):
        nearest = _models.nearest(word, [head for pairs in classes_by_type().values() for _, head in pairs])
        raise BadSubject(f"'{name}' is not a model class: did you mean 'hf:{nearest}'?")
    return cls


def default_config(cls: Any) -> Any:
    return cls.config_class(**json.loads(_models.default_settings(cls.config_class.model_type)))


def place_of(source: str) -> str:
    """The folder or hub id that holds the weights and the code beside a config."""
    return str(Path(source).parent) if Path(source).is_file() else source


def stored(name: str, source: str, trust_remote_code: bool) -> tuple[Any, Any]:
    """The class and the config in a file or on the hub."""
    try:
        file = source if Path(source).is_file() else transformers.utils.cached_file(source, "config.json")
        settings = from_json(Path(file).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadSubject(f"{name}: cannot read the config: {one_line(error)}") from error
    if not isinstance(settings, dict) or not isinstance(model_type := settings.get("model_type"), str):
        raise BadSubject(f"{name}: not a transformers config: it has no 'model_type'")
    names = settings.get("architectures") or []
    if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
        raise BadSubject(f"{name}: 'architectures' must be a list of class names")
    code = settings.get("auto_map") or {}
    known = model_type in classes_by_type()
    if "AutoConfig" in code and trust_remote_code:
        models = [path for auto, path in code.items() if auto.startswith("AutoModel")]
        path = next((path for path in models if path.rpartition(".")[2] in names), models[0])
        config_class = get_class_from_dynamic_module(code["AutoConfig"], place_of(source))
        cls = get_class_from_dynamic_module(path, place_of(source))
    elif code and not known:
        raise BadSubject(f"{name}: the model brings its own code; pass --trust-remote-code to run it")
    elif not known:
        nearest = _models.nearest(model_type, list(classes_by_type()))
        raise BadSubject(f"{name}: unknown model type '{model_type}': did you mean '{nearest}'?")
    else:
        config_class = transformers.CONFIG_MAPPING[model_type]
        cls = getattr(transformers, names[0], None) if names else natural_class(model_type)
        if not hasattr(cls, "config_class"):
            nearest = _models.nearest(names[0], [head for _, head in classes_by_type()[model_type]])
            raise BadSubject(f"{name}: unknown class '{names[0]}': did you mean '{nearest}'?")
    try:
        return cls, config_class.from_dict(settings)
    except Exception as error:  # Each config class has its own checks, and its own exceptions.
        raise BadSubject(f"{name}: invalid config: {one_line(error)}") from error


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
