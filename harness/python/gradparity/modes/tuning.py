"""Decides which parameters train, with real adapters or a frozen bottom, and moves their values."""

import contextlib
import copy
import re
import sys
from collections.abc import Callable, Iterator
from unittest import mock

import torch
from torch import Tensor, nn

from gradparity import _engine
from gradparity._engine import Layout, Trial
from gradparity.common import gpu
from gradparity.common.errors import delegate
from gradparity.common.libraries import need
from gradparity.common.subject import Unsupported
from gradparity.common.tensors import local_parts, view

# Each with the module and the function by which PEFT asks whether it is installed.
_QUANTIZERS = [
    ("bitsandbytes", "model", "is_bnb_available"),
    ("bitsandbytes", "model", "is_bnb_4bit_available"),
    ("torchao", "torchao", "is_torchao_available"),
    ("gptqmodel", "gptq", "is_gptqmodel_available"),
]


def _targets(layout: Layout) -> list[str]:
    if not layout.adapted:
        raise Unsupported(_engine.NOTHING_TO_ADAPT)
    return layout.adapted


@contextlib.contextmanager
def _without_unused_quantizers() -> Iterator[None]:
    """PEFT imports each one that is installed, which takes seconds, to see whether a layer is theirs.

    No layer can be of a library that has not been imported.
    """
    with contextlib.ExitStack() as patches:
        for library, home, question in _QUANTIZERS:
            module = sys.modules.get(f"peft.tuners.lora.{home}")
            if library not in sys.modules and hasattr(module, question):
                patches.enter_context(mock.patch.object(module, question, lambda: False))
        yield


def _peft_lora(model: nn.Module, targets: list[str]) -> None:
    peft = need("peft")
    transposed = any(type(model.get_submodule(path)).__name__ == "Conv1D" for path in targets)
    pattern = "|".join(map(re.escape, targets))
    # B starts at zero by default, which would leave half of the gradients zero.
    config = peft.LoraConfig(
        r=_engine.LORA_RANK, target_modules=pattern, init_lora_weights=False, fan_in_fan_out=transposed
    )
    with _without_unused_quantizers():
        delegate(peft.get_peft_model, model, config)


def _accepted(model: nn.Module, targets: list[str]) -> list[str]:
    """PEFT refuses some layers of some architectures, and does so by their last name."""
    kept = []
    for leaf in dict.fromkeys(path.rpartition(".")[2] for path in targets):
        group = [path for path in targets if path.rpartition(".")[2] == leaf]
        try:
            _peft_lora(copy.deepcopy(model), group)
        except ValueError:
            continue
        kept += group
    return kept


def _lora(model: nn.Module, layout: Layout) -> None:
    targets = _targets(layout)
    if hasattr(model, "peft_config"):
        raise Unsupported("the subject has PEFT adapters of its own, which --tuning full checks")
    try:
        _peft_lora(model, targets)
    except ValueError:
        accepted = _accepted(model, targets)
        if not accepted:
            raise
        _peft_lora(model, accepted)


def _qlora(model: nn.Module, trial: Trial) -> None:
    if not hasattr(model, "peft_config"):
        need("bitsandbytes")
        need("gradparity.modes.qlora").quantize(model, _targets(trial.layout), trial)
    _lora(model, trial.layout)


def _opendelta_lora(model: nn.Module, layout: Layout) -> None:
    targets = _targets(layout)
    delta = delegate(
        need("opendelta").LoraModel,
        model,
        lora_r=_engine.LORA_RANK,
        modified_modules=[f"[r]^{re.escape(path)}$" for path in targets],
    )
    delta.freeze_module(exclude=["deltas"], set_state_dict=False)
    for name, parameter in model.named_parameters():
        if name.endswith("lora_B"):
            nn.init.normal_(parameter, std=0.1)


def _freeze_bottom(model: nn.Module, layout: Layout) -> None:
    frozen = set(layout.frozen)
    for name, parameter in model.named_parameters():
        if name in frozen:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise Unsupported(_engine.NOTHING_TO_TRAIN)


# Each changes the model in place, so its class, forward and enable method stay the subject's own.
TUNERS: dict[str, Callable[[nn.Module, Trial], None]] = {
    "full": lambda model, trial: None,
    "lora": lambda model, trial: _lora(model, trial.layout),
    "lora-opendelta": lambda model, trial: _opendelta_lora(model, trial.layout),
    "qlora": _qlora,
    "freeze-bottom": lambda model, trial: _freeze_bottom(model, trial.layout),
}


def tuning_key(trial: Trial) -> str:
    """Equal for trials whose tuned models are. PEFT prepares a quantised model for its checkpointing."""
    if trial.tuning != "qlora":
        return trial.tuning
    return f"qlora {trial.enables} {trial.variant.reentrant} {trial.number_format.dtype}"


def move_weights(weights: list[Tensor], seed: int) -> None:
    """In place, as an optimizer does, so that each weight's version goes up too."""
    with torch.no_grad(), torch._C.DisableTorchFunction():
        for place, weight in enumerate(weights):
            for part in local_parts(weight):
                values = torch.view_as_real(part) if part.is_complex() else part
                if values.is_floating_point() and values.layout is torch.strided:
                    # No copy is made if the engine can write to the tensor directly.
                    work = gpu.on_host(
                        values.to(torch.promote_types(values.dtype, torch.float32)).contiguous()
                    )
                    _engine.move_weight(view(work), seed + place)
                    values.copy_(work)


def jitter_weights(model: nn.Module, share: float, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for weight in (part.data for parameter in model.parameters() for part in local_parts(parameter)):
        if weight.is_floating_point():
            moves = torch.rand(weight.shape, generator=generator, dtype=torch.float64) * 4 - 2
            weight.copy_(weight * (1 + share * moves.to(weight.device)))
