"""Makes tensors of the batches that the recipes describe."""

import copy
import inspect
import json
from collections.abc import Sequence
from typing import Any

import torch
from transformers.utils import ModelOutput

import gradparity._models as _models
from gradparity.subjects.hf_config import heads, to_json

MEDIA = {
    "image": {"pixel_values"},
    "video": {"pixel_values_videos"},
    "audio": {"input_features", "input_values"},
}


class Batches(Sequence[dict[str, Any]]):
    """Distinct batches of one shape, each made on demand from its own seed."""

    def __init__(self, model: Any) -> None:
        self.config = to_json(model.config)
        self.task = _models.task_of(type(model).__name__, heads(model.config.model_type))
        self.arguments = list(inspect.signature(model.forward).parameters)
        self.seed = torch.initial_seed() % 2**24 * len(self)
        self.measured: dict[str, int] = {}
        self.made: dict[int, Any] = {}
        self.measured = count_placeholders(model, self[0], _models.media_to_measure(self.config))
        self.made.clear()

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index: Any) -> Any:
        picked = range(len(self))[index]
        if isinstance(picked, range):
            return [self[each] for each in picked]
        if picked in self.made:
            return self.made[picked]
        generator = torch.Generator().manual_seed(self.seed + picked)

        def tensor(node: dict[str, Any]) -> Any:
            if "draw" in node:
                return getattr(torch, node["draw"])(node["shape"], generator=generator)
            if "values" in node:
                return torch.tensor(node["values"]).to(getattr(torch, node["dtype"])).view(node["shape"])
            return node

        self.made[picked] = json.loads(self.recipe(picked), object_hook=tensor)
        return self.made[picked]

    def recipe(self, index: int) -> str:
        """The batch as JSON."""
        return _models.make_batch(self.config, self.task, self.arguments, self.measured, self.seed + index)


def count_placeholders(model: Any, batch: dict[str, Any], media: list[str]) -> dict[str, int]:
    """Runs each modality encoder, to count the placeholder tokens that its features replace."""
    counts: dict[str, int] = {}
    for medium in media:
        method = f"get_{medium}_features"
        owner = next((each for each in (model.base_model, model) if hasattr(each, method)), None)
        if not (owner and MEDIA[medium] & batch.keys() and "input_ids" in batch):
            continue
        # A copy, since a forward may fill caches and update statistics.
        tower = getattr(copy.deepcopy(owner).eval(), method)
        taken = inspect.signature(tower).parameters
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            features = tower(**{key: value for key, value in batch.items() if key in taken})
        if isinstance(features, ModelOutput):
            pooled = getattr(features, "pooler_output", None)
            features = features.last_hidden_state if pooled is None else pooled
        parts = [features] if isinstance(features, torch.Tensor) else features
        counts[f"{medium}_tokens"] = sum(part[..., 0].numel() for part in parts) // len(batch["input_ids"])
    return counts
