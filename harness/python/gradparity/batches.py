"""Gives each forward a batch of its own."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradparity.subject import Subject
from gradparity.tensors import tensors_in


def _variation(tensors: list[Tensor], number: int) -> Callable[[Tensor], Tensor]:
    """Makes another batch out of one, in ways that keep masks, labels and ranges valid."""
    generator = torch.Generator().manual_seed(number)
    sizes = {len(t) for t in tensors if t.dim() and t.layout is torch.strided} - {1}
    # Rows are drawn again, with repeats, only if every tensor agrees on what a row is.
    count = sizes.pop() if len(sizes) == 1 else 0
    rows = (torch.arange(count) + number) % max(count, 1)
    if count > 2:
        rows[0] = rows[1 + int(torch.randint(count - 1, (), generator=generator))]
    gain = 1 - 0.3 * (number * 0.618 % 1)

    def vary(tensor: Tensor) -> Tensor:
        if not tensor.dim() or tensor.layout is not torch.strided:
            return tensor
        if len(tensor) == count:
            tensor = tensor[rows.to(tensor.device)]
        if tensor.is_floating_point():
            return tensor * gain if (tensor != tensor.round()).any() else tensor
        # With too few rows to draw from, token ids are rotated. Masks and positions are not.
        if count < 3 and not tensor.is_complex() and tensor.dim() == 2 and (tensor > 1).any():
            rising = bool((tensor[:, 1:] >= tensor[:, :-1]).all())
            return tensor if rising else tensor.roll(number, -1)
        return tensor

    return vary


def batch(subject: Subject, index: int, place: Callable[[Tensor], Tensor]) -> Any:
    """A private copy of batch `index`. `place` gives each tensor its device and type."""
    number, given = divmod(index, len(subject.batches))
    original = subject.batches[given]
    # Parts of the model that are passed as arguments must stay parts of it.
    memo = {id(one): one for one in (*subject.model.modules(), *subject.model.parameters())}
    tensors = [tensor for _, tensor in tensors_in(original) if id(tensor) not in memo]
    vary = _variation(tensors, number) if number else torch.clone
    for tensor in tensors:
        memo[id(tensor)] = place(vary(tensor.detach())).clone().requires_grad_(tensor.requires_grad)
    return copy.deepcopy(original, memo)
