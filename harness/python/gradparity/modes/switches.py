"""Turns checkpointing on with the model's own enable method, or wraps its blocks if it has none."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.checkpoint import checkpoint

from gradparity.common.errors import delegate
from gradparity.common.subject import Unsupported

_SWITCHES = [
    "gradient_checkpointing_enable",
    "activation_checkpointing_enable",
    "enable_gradient_checkpointing",
    "set_grad_checkpointing",
]


def switch_of(module: nn.Module) -> Callable[..., Any] | None:
    return next((getattr(module, name) for name in _SWITCHES if callable(getattr(module, name, None))), None)


def _declines(module: nn.Module) -> bool:
    flags = ("supports_gradient_checkpointing", "_supports_gradient_checkpointing")
    return any(not getattr(module, flag, True) for flag in flags)


def owners(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost modules with an enable method: the model itself, or library models inside it."""
    if switch_of(module):
        yield module
    else:
        for child in module.children():
            yield from owners(child)


def is_on(model: nn.Module) -> bool:
    """Whether a transformers or diffusers model in it says that its checkpointing is on."""
    return any(getattr(owner, "is_gradient_checkpointing", False) for owner in owners(model))


def switch_off(model: nn.Module) -> None:
    for owner in owners(model):
        if not getattr(owner, "is_gradient_checkpointing", False):
            continue
        for name in ("gradient_checkpointing_disable", "disable_gradient_checkpointing"):
            delegate(getattr(owner, name, lambda: None))
        # gradient_checkpointing_enable() adds this hook to the embeddings, and disabling leaves it.
        if getattr(owner, "_require_grads_hook", None):
            delegate(owner.disable_input_require_grads)


def _call_switch(switch: Callable[..., Any], reentrant: bool) -> bool:
    """Calls the enable method. Returns whether it accepts use_reentrant."""
    parameters = inspect.signature(switch).parameters
    options = next((name for name in parameters if name.endswith("checkpointing_kwargs")), None)
    if "use_reentrant" in parameters:
        delegate(switch, use_reentrant=reentrant)
    elif "gradient_checkpointing_func" in parameters:
        delegate(
            switch,
            gradient_checkpointing_func=lambda module, *args: delegate(
                checkpoint, module.__call__, *args, use_reentrant=reentrant
            ),
        )
    elif switch.__name__ == "set_grad_checkpointing":
        # This reaches only models that checkpoint through timm, which open_clip's, for one, do not.
        choose = getattr(sys.modules.get("timm.layers"), "set_reentrant_ckpt", None)
        if choose:
            choose(reentrant)
        try:
            delegate(switch, True)
        except AssertionError as refusal:
            raise NotImplementedError(str(refusal)) from None
        return False
    elif options or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        delegate(switch, **{options or "gradient_checkpointing_kwargs": {"use_reentrant": reentrant}})
    elif parameters and next(iter(parameters.values())).default is None:
        delegate(switch, {"use_reentrant": reentrant})
    else:
        delegate(switch)
        return False
    return True


def switch_on(model: nn.Module, reentrant: bool) -> bool:
    """Calls each enable method in the model. Returns whether they accept use_reentrant."""
    supporting = [owner for owner in owners(model) if not _declines(owner)]
    if not supporting:
        raise Unsupported(f"{type(next(owners(model))).__name__} declares no support for checkpointing")
    try:
        return all([_call_switch(switch, reentrant) for switch in map(switch_of, supporting) if switch])
    except NotImplementedError as refusal:
        raise Unsupported(f"the model declares no support for checkpointing: {refusal}") from None


def _checkpointed(
    forward: Callable[..., Any], region: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Passes every tensor by position, so that the wrapping hides none from autograd."""
    leaves, shape = tree_flatten((args, kwargs))
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    tensors = [leaves[index] for index in places]
    others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    # Containers with no tensor, such as a list to be filled, must reach the block as they are.
    plain = {key: value for key, value in (*enumerate(args), *kwargs.items()) if not _holds_tensor(value)}
    result_shapes = []

    def run(*given: Tensor) -> tuple[Any, ...]:
        filled = dict(enumerate(others)) | dict(zip(places, given))
        by_place, by_name = tree_unflatten(list(filled.values()), shape)
        by_place = [plain.get(key, value) for key, value in enumerate(by_place)]
        results, result_shape = tree_flatten(
            delegate(forward, *by_place, **{k: plain.get(k, v) for k, v in by_name.items()})
        )
        result_shapes.append(result_shape)
        return tuple(results)

    return tree_unflatten(list(delegate(region, run, *tensors)), result_shapes[0])


def _holds_tensor(value: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree_flatten(value)[0])


def route(block: nn.Module, region: Callable[..., Any]) -> None:
    """Has each forward of the block go through `region(function, *tensors)`."""
    block.forward = functools.partial(_checkpointed, block.forward, region)


def wrap(model: nn.Module, paths: list[str], reentrant: bool) -> None:
    for name, module in model.named_modules():
        if isinstance(module, ScriptModule) and any(
            not name or path.startswith(f"{name}.") for path in paths
        ):
            raise Unsupported(f"{name or 'the model'} is TorchScript, whose blocks cannot be checkpointed")
    for block in {model.get_submodule(path) for path in paths}:
        route(block, functools.partial(checkpoint, use_reentrant=reentrant))
