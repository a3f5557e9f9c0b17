"""Builds transformers subjects: architectures, folders, config files and hub ids."""

import ast
import contextlib
import copy
import importlib
from pathlib import Path
from typing import Any

import torch
import transformers

import gradparity._models as _models
from gradparity.common.subject import BadSubject, Subject, Unsupported
from gradparity.subjects import hf_config, hf_files, hf_source
from gradparity.subjects.hf_inputs import Batches


def expand(name: str) -> list[str]:
    """The subjects that a name stands for. Builds nothing."""
    if name == "hf:all":
        return [f"hf:{model_type}" for model_type in hf_config.classes_by_type()]
    if isinstance(source := hf_files.source_of(name), Path):
        hf_files.read(source)
    return [name]


def warm() -> None:
    """Imports what models share, by the example of Llama, and runs no tensor code.

    No model's own file is imported, so an edit to one leaves the results of the others standing.
    """
    importlib.import_module("transformers.modeling_utils")
    example = Path(transformers.__file__).parent / "models" / "llama" / "modeling_llama.py"
    # The file may be in the middle of an edit, which is reported for the subject that it belongs to.
    with contextlib.suppress(Exception):
        for node in ast.parse(example.read_bytes()).body:
            if isinstance(node, ast.ImportFrom) and node.level == 3:
                exec(ast.unparse(node), {"__package__": "transformers.models.llama"})


def load(name: str, *, full_size: bool, pretrained: bool, trust_remote_code: bool) -> Subject:
    source = hf_files.source_of(name)
    if source is None and pretrained:
        raise BadSubject(f"{name}: an architecture has no weights; --pretrained needs a folder or a hub id")
    file = hf_files.fetch(source, pretrained, trust_remote_code) if isinstance(source, str) else source
    try:
        with contextlib.nullcontext() if isinstance(source, str) else hf_files.offline():
            cls, config = hf_files.stored(name, file, trust_remote_code) if file else (None, None)
            cls = cls or hf_config.architecture_class(name)
            if not cls.supports_gradient_checkpointing:
                raise Unsupported(f"{cls.__name__} declares no support for gradient checkpointing")
            weights = file.parent if file and pretrained else None
            model, config, note = build(name, cls, config, full_size, weights)
    except ImportError as error:
        raise Unsupported(hf_config.one_line(error)) from error
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")  # The grouped kernels have no float64.
    own_code = not cls.__module__.startswith("transformers.")
    batches = Batches(model)
    origin = source if isinstance(source, str) else str(file.parent) if file else ""
    return Subject(
        model.train(),
        batches,
        self_contained=not own_code,
        notes=[f"{cls.__name__}, {note}"],
        build_code=lambda: hf_source.build_code(cls, config, batches, origin, pretrained),
    )


def build(name: str, cls: Any, stored: Any, full_size: bool, weights: Path | None) -> tuple[Any, Any, str]:
    """The model, its config as it was before the model could change it, and a note for the report."""
    if cls.forward is torch.nn.Module.forward:
        raise TypeError(f"{cls.__name__} has no forward method, so it cannot be trained")
    config, note = stored or hf_config.default_config(cls.config_class), "full size, random weights"
    if shrunk := not (full_size or weights):
        text, note = _models.shrink(hf_config.to_json(config), stored is not None)
        config = type(config).from_dict(hf_config.from_json(text))
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        outline = cls(copy.deepcopy(config))
    sizes = {key: each.numel() for key, each in (*outline.named_parameters(), *outline.named_buffers())}
    with hf_files.refusing(f"{name}: ", RuntimeError):
        _models.check_size(sum(sizes.values()), max(sizes, key=sizes.__getitem__), shrunk)
    if weights:
        model, note = with_weights(name, cls, config, weights)
        return model, config, note
    return with_random_weights(cls, copy.deepcopy(config)), config, note


def with_weights(name: str, cls: Any, config: Any, folder: Path) -> tuple[Any, str]:
    with hf_files.refusing(f"{name}: ", RuntimeError):
        _models.check_weights(folder)
    with hf_files.refusing(f"{name}: cannot read the weights: ", Exception):
        model, info = cls.from_pretrained(
            str(folder), config=config, use_safetensors=True, output_loading_info=True
        )
    missing = f"; {len(info['missing_keys'])} not in the files are random" if info["missing_keys"] else ""
    return model.float(), f"pretrained weights{missing}"


def with_random_weights(cls: Any, config: Any) -> Any:
    # In this mode torch.empty gives NaN, which shows the weights that a model forgets to initialise.
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        model = cls._from_config(config).float()
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warn_only)
    # A gate, a layer scale or a projection that starts near zero would hide its block's faults.
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and weight.numel() and not weight.abs().max() > 1e-3:
            scale = weight.squeeze().dim() <= 1 and "bias" not in name
            torch.nn.init.normal_(weight, mean=0.5 if scale else 0.0, std=0.05)
    return model
