"""Gives each forward a batch of its own."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradparity.common.subject import Subject
from gradparity.common.tensors import tensors_in


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and tensor.dim() > 0


def _has_real_values(tensor: Tensor) -> bool:
    """A floating tensor of whole numbers is likely a mask or a label."""
    return bool(tensor.is_floating_point() and (tensor != tensor.round()).any())


def _variation(tensors: list[Tensor], number: int) -> Callable[[Tensor], Tensor]:
    """Makes another batch out of one, in ways that keep masks, labels and ranges valid.

    No row is repeated, since a loss on pairs of rows may have no gradient where two are equal.
    """
    dense = list(filter(_is_dense, tensors))
    sizes = set(map(len, dense)) - {1}
    # Rows change places only if every tensor agrees on what a row is.
    count = sizes.pop() if len(sizes) == 1 else 0
    gain = 1 - 0.3 * (number * 0.618 % 1)
    # The order of the rows alone would leave the gradients as they are.
    rotate_tokens = not any(map(_has_real_values, dense))

    def vary(tensor: Tensor) -> Tensor:
        if not _is_dense(tensor):
            return tensor
        if len(tensor) == count:
            tensor = tensor.roll(-number, 0)
        if tensor.is_floating_point():
            return tensor * gain if _has_real_values(tensor) else tensor
        # Token ids are rotated. Masks and positions are not.
        if rotate_tokens and not tensor.is_complex() and tensor.dim() == 2 and (tensor > 1).any():
            rising = bool((tensor[:, 1:] >= tensor[:, :-1]).all())
            return tensor if rising else tensor.roll(number, -1)
        return tensor

    return vary


def batch(subject: Subject, index: int, place: Callable[[Tensor], Tensor]) -> Any:
    """A private copy of batch `index`. `place` gives each tensor its device and dtype."""
    number, given = divmod(index, len(subject.batches))
    original = subject.batches[given]
    # Parts of the model that are passed as arguments must stay parts of it.
    parts = (*subject.model.modules(), *subject.model.parameters()) if subject.from_user else ()
    memo = {id(part): part for part in parts}
    tensors = [tensor for _, tensor in tensors_in(original) if id(tensor) not in memo]
    vary = _variation(tensors, number) if number else torch.clone
    for tensor in tensors:
        memo[id(tensor)] = place(vary(tensor.detach())).clone().requires_grad_(tensor.requires_grad)
    return copy.deepcopy(original, memo)
