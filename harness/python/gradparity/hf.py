"""Builds transformers subjects: architectures, folders, config files and hub ids."""

import contextlib
import copy
import importlib
from typing import Any

import torch

from gradparity import _models, hf_config
from gradparity.hf_inputs import Batches
from gradparity.subject import BadSubject, Subject, Unsupported

MOST_PARAMETERS = 100_000_000


def expand(name: str) -> list[str]:
    """The subjects that a name stands for. Builds nothing."""
    if name == "hf:all":
        return [f"hf:{model_type}" for model_type in hf_config.classes_by_type()]
    hf_config.source_of(name)
    return [name]


def warm(names: list[str]) -> None:
    """Imports what these subjects will need, and runs no tensor code."""
    for module in ("transformers.modeling_utils", "transformers.modeling_layers", "torch._inductor.config"):
        importlib.import_module(module)
    for name in names if len(names) <= 16 else ["hf:llama"]:
        # Whatever is wrong with a subject is reported when it is loaded.
        with contextlib.suppress(Exception):
            if hf_config.source_of(name) is None:
                hf_config.architecture_class(name)


def load(name: str, *, full_size: bool, pretrained: bool, trust_remote_code: bool) -> Subject:
    source = hf_config.source_of(name)
    if source is None and pretrained:
        raise BadSubject(f"{name}: an architecture has no weights; --pretrained needs a folder or a hub id")
    if source is None:
        cls, config = hf_config.architecture_class(name), None
    else:
        cls, config = hf_config.stored(name, source, trust_remote_code)
    if not cls.supports_gradient_checkpointing:
        raise Unsupported(f"{cls.__name__} declares no support for gradient checkpointing")
    config = config or hf_config.default_config(cls)

    if source is not None and pretrained:
        model, note = with_weights(name, cls, config, hf_config.place_of(source))
    elif full_size:
        model, note = with_random_weights(cls, config), "full size, random weights"
    else:
        text, note = _models.shrink(hf_config.to_json(config))
        config = type(config).from_dict(hf_config.from_json(text))
        refuse_if_huge(cls, config)
        model = with_random_weights(cls, config)
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")  # The grouped kernels have no float64.
    own_code = not cls.__module__.startswith("transformers.")
    return Subject(
        model.train(), Batches(model), self_contained=not own_code, notes=[f"{cls.__name__}, {note}"]
    )


def with_weights(name: str, cls: Any, config: Any, place: str) -> tuple[Any, str]:
    try:
        model, info = cls.from_pretrained(
            place, config=config, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    except OSError as error:
        raise BadSubject(f"{name}: cannot read safetensors weights: {hf_config.one_line(error)}") from error
    missing = len(info["missing_keys"])
    return model, "pretrained weights" + (f"; {missing} not in the files are random" if missing else "")


def refuse_if_huge(cls: Any, config: Any) -> None:
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        sizes = {name: each.numel() for name, each in cls(copy.deepcopy(config)).named_parameters()}
    if (total := sum(sizes.values())) > MOST_PARAMETERS:
        raise RuntimeError(
            f"{cls.__name__} still has {total:,} parameters when shrunk, most in "
            f"{max(sizes, key=sizes.__getitem__)}; give a smaller config.json, or pass --size full"
        )


def with_random_weights(cls: Any, config: Any) -> Any:
    # In this mode torch.empty gives NaN, which shows the weights that a model forgets to initialise.
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        model = cls._from_config(config, dtype=torch.float32).float()
    finally:
        torch.use_deterministic_algorithms(before)
    # A gate, a layer scale or a projection that starts near zero would silence its block's faults.
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and weight.numel() and not weight.abs().max() > 1e-3:
            scale = weight.squeeze().dim() <= 1 and "bias" not in name
            torch.nn.init.normal_(weight, mean=0.5 if scale else 0.0, std=0.05)
    return model
