"""Seeded properties of the C++ that reads and copies Python values."""

import collections
import copy
import random
from types import SimpleNamespace

import torch
from torch import nn

from gradparity.probes.state_walk import StateWalk
from gradparity.probes.training_state import tokens_of
from gradparity.subjects.copying import copy_model

MAPPINGS = [dict, collections.OrderedDict, lambda items: SimpleNamespace(**items)]


def nest(draw, lists, depth=0):
    """A random value. `lists` gets each list in it, and some of them are used twice."""
    choice = draw.randrange(4 if depth == 3 else 9)
    if choice < 3:
        return draw.choice([1, 2.5, float("nan"), "text", "\udc80", True, None, {3, 4}, set(), torch.ones(2)])
    if choice == 3:
        return draw.choice(lists) if lists else ()
    items = [nest(draw, lists, depth + 1) for _ in range(draw.randrange(4))]
    if choice < 6:
        lists.append(items)
        return items
    if choice == 6:
        return draw.choice([tuple, collections.deque])(items)
    return draw.choice(MAPPINGS)({f"key{i}": item for i, item in enumerate(items)})


def model_with_state(seed):
    draw, lists = random.Random(seed), [[]]
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight, model.first = model[0].weight, lists[0]
    for module in model.modules():
        module.state = nest(draw, lists)
    draw.choice(lists).append(model[0])
    return model, lists


def tokens(model):
    walk = StateWalk([*model.modules(), *model.parameters()])
    for path, module in model.named_modules():
        walk.module(f"{path}.", module)
    return tokens_of(walk)


def outline(value, numbers):
    """Its contents, with a number for each mutable object, so that sharing shows."""
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if not isinstance(value, tuple):
        if id(value) in numbers:
            return numbers[id(value)]
        numbers[id(value)] = len(numbers)
    if isinstance(value, torch.Tensor):
        return type(value), value.tolist()
    items = vars(value) if isinstance(value, nn.Module | SimpleNamespace) else value
    pairs = items.items() if isinstance(items, dict) else enumerate(items)
    return type(value), [(key, outline(item, numbers)) for key, item in pairs]


def test_a_model_is_copied_as_deepcopy_copies_it_and_shares_nothing_with_its_copy():
    for seed in range(300):
        model, _ = model_with_state(seed)
        ours, of_original, of_copy = copy_model(model), {}, {}
        assert outline(ours, of_copy) == outline(copy.deepcopy(model), {}) == outline(model, of_original), (
            seed
        )
        assert of_copy.keys().isdisjoint(of_original), seed


def test_tokens_stay_equal_until_any_list_in_the_state_gets_an_item():
    for seed in range(300):
        model, lists = model_with_state(seed)
        for changed in lists:
            before = tokens(model)
            assert tokens(model) == before, seed
            changed.append(seed)
            assert tokens(model) != before, seed


def test_a_change_in_the_middle_of_a_long_list_and_the_order_of_an_ordered_dict_show():
    model = nn.Linear(2, 2)
    model.long, model.recent = list(range(5000)), collections.OrderedDict(a=1, b=1)
    first = tokens(model)
    model.long[2500] = -7
    second = tokens(model)
    model.recent.move_to_end("a")
    assert first != second != tokens(model)
