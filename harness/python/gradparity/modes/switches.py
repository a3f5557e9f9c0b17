"""Turns checkpointing on with the model's own enable method, or wraps its blocks if it has none."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch.utils.checkpoint
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.utils._pytree import tree_flatten, tree_unflatten

from gradparity.common import source
from gradparity.common.errors import delegate
from gradparity.common.patching import is_traced
from gradparity.common.subject import Subject, Unsupported

_SWITCHES = [
    "gradient_checkpointing_enable",
    "activation_checkpointing_enable",
    "enable_gradient_checkpointing",
    "set_grad_checkpointing",
]
_OFF_SWITCHES = [
    "gradient_checkpointing_disable",
    "activation_checkpointing_disable",
    "disable_gradient_checkpointing",
]


def _method_among(names: list[str], module: nn.Module) -> str | None:
    """The first that it has, unless that is transformers' deprecated alias of the second."""
    found = [name for name in names if callable(getattr(module, name, None))]
    if (
        found[:2] == names[:2]
        and getattr(getattr(module, found[0]), "__module__", "") == "transformers.modeling_utils"
    ):
        return found[1]
    return found[0] if found else None


def _switch_name(module: nn.Module) -> str | None:
    return _method_among(_SWITCHES, module)


def switch_of(module: nn.Module) -> Callable[..., Any] | None:
    name = _switch_name(module)
    return getattr(module, name) if name else None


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


def _expressions(model: nn.Module, modules: list[nn.Module]) -> dict[str, nn.Module]:
    if modules == [model]:
        return {"model": model}
    paths = {id(module): path for path, module in model.named_modules()} if modules else {}
    return {source.submodule(paths[id(module)]): module for module in modules}


def disable_code(model: nn.Module) -> str:
    enabled = [owner for owner in owners(model) if getattr(owner, "is_gradient_checkpointing", False)]
    lines = []
    for expression, owner in _expressions(model, enabled).items():
        if name := _method_among(_OFF_SWITCHES, owner):
            lines.append(f"{expression}.{name}()")
        # gradient_checkpointing_enable() adds this hook to the embeddings, and disabling leaves it.
        if getattr(owner, "_require_grads_hook", None):
            lines.append(f"{expression}.disable_input_require_grads()")
    return "\n".join(lines)


def switch_off(model: nn.Module) -> None:
    source.run(disable_code(model), model=model)


def _enable_call(expression: str, owner: nn.Module, reentrant: bool) -> tuple[str, bool]:
    """The code that calls one enable method, and whether that accepts use_reentrant."""
    name = str(_switch_name(owner))
    method, options = f"{expression}.{name}", f'{{"use_reentrant": {reentrant}}}'
    parameters = inspect.signature(getattr(owner, name)).parameters
    keyword = next((each for each in parameters if each.endswith("checkpointing_kwargs")), None)
    if "use_reentrant" in parameters:
        return f"{method}(use_reentrant={reentrant})", True
    if "gradient_checkpointing_func" in parameters:
        return (
            f"{method}(\n"
            "    gradient_checkpointing_func=lambda module, *args: torch.utils.checkpoint.checkpoint(\n"
            f"        module.__call__, *args, use_reentrant={reentrant}\n    )\n)"
        ), True
    if name == "set_grad_checkpointing":
        # This reaches only models that checkpoint through timm, which open_clip's, for one, do not.
        has_choice = hasattr(sys.modules.get("timm.layers"), "set_reentrant_ckpt")
        choice = f"from timm.layers import set_reentrant_ckpt\nset_reentrant_ckpt({reentrant})\n"
        return f"{choice if has_choice else ''}{method}(True)", False
    if keyword or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return f"{method}({keyword or 'gradient_checkpointing_kwargs'}={options})", True
    if parameters and next(iter(parameters.values())).default is None:
        return f"{method}({options})", True
    return f"{method}()", False


def enable_code(subject: Subject, model: nn.Module, reentrant: bool) -> tuple[str, bool]:
    """The code that turns checkpointing on, and whether it passes use_reentrant on.

    It is empty if nothing has an enable method. Trials, remedies and scripts all run this text.
    """
    if subject.enable:
        return f"enable_checkpointing(model, {reentrant})", True
    supporting = _expressions(model, [owner for owner in owners(model) if not _declines(owner)])
    calls = [_enable_call(expression, owner, reentrant) for expression, owner in supporting.items()]
    return "\n".join(code for code, _ in calls), all(accepts for _, accepts in calls)


def switch_on(subject: Subject, model: nn.Module, reentrant: bool) -> bool:
    """Calls each enable method. Returns whether they accept use_reentrant."""
    code, accepts = enable_code(subject, model, reentrant)
    if not code:
        raise Unsupported(f"{type(next(owners(model))).__name__} declares no support for checkpointing")
    try:
        source.run(code, model=model, torch=torch, enable_checkpointing=subject.enable)
    except (NotImplementedError, AssertionError) as refusal:
        # timm declines with an assertion. What comes out of some other method is a crash.
        raiser = traceback.extract_tb(refusal.__traceback__)[-1].name
        is_refusal = isinstance(refusal, NotImplementedError) or raiser == "set_grad_checkpointing"
        if subject.enable or not is_refusal or "checkpoint" not in raiser:
            raise
        raise Unsupported(f"the model declares no support for checkpointing: {refusal}") from None
    return accepts


def _checkpointed(
    forward: Callable[..., Any], region: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Passes every tensor by position, so that the wrapping hides none from autograd."""
    if is_traced():  # A compiled graph follows every tensor, and allows a region no side effect.
        return region(functools.partial(forward, **kwargs), *args)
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


def _region(reentrant: bool, function: Callable[..., Any], *tensors: Tensor) -> Any:
    """Looks `checkpoint` up at each call, so that a remedy can replace it."""
    return delegate(torch.utils.checkpoint.checkpoint, function, *tensors, use_reentrant=reentrant)


def wrap(model: nn.Module, paths: list[str], reentrant: bool) -> None:
    for name, module in model.named_modules():
        if isinstance(module, ScriptModule) and any(
            not name or path.startswith(f"{name}.") for path in paths
        ):
            raise Unsupported(f"{name or 'the model'} is TorchScript, whose blocks cannot be checkpointed")
    for block in {model.get_submodule(path) for path in paths}:
        route(block, functools.partial(_region, reentrant))
