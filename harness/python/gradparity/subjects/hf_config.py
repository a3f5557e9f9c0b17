"""Finds the class and the config that the name of a transformers architecture stands for."""

import functools
import json
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

import gradparity._models as _models
from gradparity.common.subject import BadSubject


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
        raise LookupError(f"transformers exports no model class for the type '{model_type}'")
    return getattr(transformers, _models.natural_class(model_type, choices))


def check_architecture(word: str) -> None:
    if word not in classes_by_type() and word not in dir(transformers):
        classes = [head for pairs in classes_by_type().values() for _, head in pairs]
        nearest = _models.nearest(word, ["all", *classes_by_type(), *classes])
        raise BadSubject(f"unknown architecture 'hf:{word}': did you mean 'hf:{nearest}'?")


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


def default_config(config_class: Any) -> Any:
    return config_class(**json.loads(_models.default_settings(config_class.model_type)))


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
