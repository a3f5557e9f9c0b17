"""DeepSpeed's ZeRO and its checkpointing. The engine writes their settings."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from gradparity import _engine
from gradparity._engine import Recorder
from gradparity.common import notes
from gradparity.common.errors import delegate
from gradparity.common.libraries import need
from gradparity.common.subject import BadSubject, Unsupported
from gradparity.modes.tuning import move_weights
from gradparity.modes.wrapper import Reached, Setting, Wrapper

deepspeed = need("deepspeed")
checkpointing = deepspeed.checkpointing
_accelerator = deepspeed.get_accelerator()
# Its shared-memory all-reduce takes minutes to compile, and Gloo's gives the same sums.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
# Each engine asks for it, and it brings in torch's compiler. Imported here, it is shared by all ranks.
with contextlib.suppress(Unsupported):
    need("deepspeed.runtime.zero.muon.muon_optimizer")


def _shimmed(what: str) -> None:
    notes.add(f"DeepSpeed's checkpointing needs a shim on a CPU: {what}")


def _no_stream(device: Any = None) -> None:
    _shimmed("the stream that it makes and never uses is left out")


def _offloading(plain: Any, item: Any, device: Any, criterion_func: Any) -> Any:
    """Offloading passes a torch.device, and the copy for the forward passes the accelerator's name."""
    if not isinstance(device, torch.device):
        return plain(item, device, criterion_func)
    _shimmed("inputs are cloned where a GPU would copy them to the host")
    return tuple(value.clone() if criterion_func(value) else value for value in item)


if _accelerator.device_name() == "cpu":
    type(_accelerator).Stream = staticmethod(_no_stream)
    checkpointing.copy_to_device = functools.partial(_offloading, checkpointing.copy_to_device)


def check(path: str, config: str) -> None:
    """Which keys exist depends on the version, so DeepSpeed itself is asked."""
    try:
        deepspeed.runtime.zero.config.DeepSpeedZeroConfig(**json.loads(config)["zero_optimization"])
    except (ValueError, AssertionError) as error:
        words = " ".join(str(error).split()).partition(" [type=")[0]
        raise BadSubject(f"{path}: DeepSpeed {deepspeed.__version__} refuses it: {words}") from None


def _settings(setup: tuple[str, list[str]], recorder: Recorder) -> Any:
    for note in setup[1]:
        recorder.note(note)
    return json.loads(setup[0])


def configure(setting: Setting) -> None:
    trial, options, recorder = setting
    setup = _engine.checkpoint_setup(trial, options)
    # It asks for the rank only to decide whether to log, and there may be no group.
    with mock.patch.object(checkpointing.dist, "get_rank", lambda: 1):
        checkpointing.configure(None, **_settings(setup, recorder))


def checkpoint(function: Callable[..., Any], *args: Any) -> Any:
    """DeepSpeed unpacks a tuple of one result, where the subject expects what torch returns."""
    single = False

    def run(*inputs: Any) -> Any:
        nonlocal single
        result = delegate(function, *inputs)
        single = isinstance(result, tuple | list) and len(result) == 1
        return result

    result = delegate(checkpointing.checkpoint, run, *args)
    return (result,) if single else result


class _WeightMover(torch.optim.SGD):
    """ZeRO gives its optimizer the weights' partitions, so this optimizer's step updates those."""

    seed: int | None = None

    def step(self, closure: Any = None) -> None:
        if self.seed is not None:
            move_weights([weight for group in self.param_groups for weight in group["params"]], self.seed)


class Zero(Wrapper):
    def __init__(self, objective: nn.Module, setting: Setting) -> None:
        trial, options, recorder = setting
        trained = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        elements = sum(parameter.numel() for parameter in trained)
        config = _settings(_engine.zero_setup(trial, options, elements), recorder)
        self.whole = trial.wrapper.zero_stage < 3
        if options.device == "cuda" and trial.number_format.autocast_bits and not trial.cast_weights:
            # DeepSpeed's engine turns CUDA's autocast off around the forward, and restores it afterwards.
            objective.register_forward_pre_hook(lambda *_: torch.set_autocast_enabled(True))
        self.own_attributes = {name for parameter in objective.parameters() for name in vars(parameter)}
        self.mover = _WeightMover(trained, lr=0)
        self.module = delegate(
            deepspeed.initialize,
            model=objective,
            optimizer=self.mover,
            config=config,
            dist_init_required=False,
        )[0]
        self.reached = Reached(trained)

    @contextlib.contextmanager
    def syncing(self, last: bool) -> Iterator[None]:
        yield
        if not last:
            delegate(self.module.step)

    def backward(self, loss: Tensor) -> None:
        delegate(self.module.backward, loss, scale_wrt_gas=False)

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        return self.reached.or_none(parameter, delegate(deepspeed.utils.safe_get_full_grad, parameter))

    def clear(self) -> None:
        """ZeRO clears gradients in its step, which `update` runs."""
        self.reached.parameters.clear()

    def update(self, parameters: list[Tensor], seed: int | None) -> None:
        self.mover.seed = seed
        delegate(self.module.step)

    def owns_attribute(self, parameter: Tensor, name: str) -> bool:
        return name not in self.own_attributes

    def close(self) -> None:
        self.module.destroy()
