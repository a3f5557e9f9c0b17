"""Puts a user's model in training mode, apart from what they put in eval mode themselves."""

from torch import nn


def _is_as_loaded(module: nn.Module) -> bool:
    """from_pretrained gives a model in eval mode, and leaves it to the trainer to call train()."""
    config = vars(module).get("config", vars(module).get("_internal_dict"))
    return (
        bool(getattr(config, "_name_or_path", ""))
        and not module.training
        and any(parameter.requires_grad for parameter in module.parameters())
    )


def _kept_in_eval(module: nn.Module) -> list[nn.Module]:
    if _is_as_loaded(module):
        return []
    inner = [kept for child in module.children() for kept in _kept_in_eval(child)]
    return inner if module.training else [module, *inner]


def start_training(model: nn.Module) -> list[str]:
    """Does what a training loop does first. Gives notes for the report."""
    notes = []
    kept = _kept_in_eval(model) if model.training else []
    if not model.training or any(map(_is_as_loaded, model.modules())):
        notes.append("the model, or a pretrained part of it, came whole in eval mode, so train() was called")
    model.train()
    for module in kept:
        module.training = False
    return notes
