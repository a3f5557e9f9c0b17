"""From a batch to a scalar loss."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gradparity.common.errors import delegate
from gradparity.common.subject import BadOutput
from gradparity.common.tensors import tensors_in

# Checkpointing turns these off on purpose, and no training loss uses them.
_CACHES = re.compile(r"past_key_values|^mems\b|cache_params")


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _weighted_sum(path: str, tensor: Tensor) -> Tensor:
    """A plain sum gives every element the same gradient, which a norm or a softmax then cancels."""
    if tensor.is_nested and tensor.layout is torch.strided:
        tensor = torch.cat([row.flatten() for row in tensor.unbind()])
    elif tensor.is_nested:
        tensor = tensor.values()
    elif tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    tensor = widened(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
    generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
    weights = torch.randn(tensor.shape, generator=generator).to(tensor)
    # Masked scores are infinite by design.
    return (tensor.masked_fill(tensor.isinf(), 0) * weights).sum() / max(tensor.numel(), 1) ** 0.5


def outputs(output: Any) -> dict[str, Tensor]:
    """By their paths, the tensors that a gradient can be taken of."""
    found = {
        path: tensor
        for path, tensor in tensors_in(output)
        if (tensor.is_floating_point() or tensor.is_complex()) and not _CACHES.search(path)
    }
    if not found:
        raise BadOutput(f"the model's output, a {type(output).__name__}, holds no floating tensor")
    return found


def reduce(output: Any) -> Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    output = output if loss is None else loss
    if isinstance(output, Tensor) and output.numel() == 1 and output.is_floating_point():
        return widened(output).reshape(())
    return torch.stack([_weighted_sum(path, tensor) for path, tensor in outputs(output).items()]).sum()


def call(model: nn.Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return delegate(model, **batch)
    return delegate(model, *batch) if isinstance(batch, tuple | list) else delegate(model, batch)


class Objective(nn.Module):
    """The model with its loss as one module, which a distributed wrapper can take whole."""

    def __init__(self, model: nn.Module, loss: Callable[[nn.Module, Any], Any] | None) -> None:
        super().__init__()
        self.model = model
        self.loss = [loss or call]  # In a list, so that it is not registered as a submodule.

    def forward(self, batch: Callable[[], Any]) -> Tensor:
        """The batch comes from a function, since wrappers rebuild the containers that they see."""
        return reduce(delegate(self.loss[0], self.model, batch()))
