"""BMTrain's Block around each repeated block, on one rank."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gradparity.common.libraries import need
from gradparity.common.subject import Unsupported
from gradparity.modes import switches
from gradparity.modes.wrapper import Reached, Setting, Wrapper

bmt = need("bmtrain")


class _Carrier(nn.Module):
    """Shows a block's parameters to BMTrain, while the block keeps its place in the model."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, run: Callable[..., Any], *tensors: Tensor) -> Any:
        return run(*tensors)


class Bmtrain(Wrapper):
    whole = False

    def __init__(self, objective: nn.Module, setting: Setting) -> None:
        super().__init__(objective, setting)
        self._start()
        self.shapes: dict[nn.Parameter, torch.Size] = {}
        named = [weight for _, weight in objective.named_parameters(remove_duplicate=False)]
        blocks = dict.fromkeys(objective.model.get_submodule(path) for path in setting.trial.layout.blocks)
        for block in blocks:
            for module in block.modules():
                for key, plain in list(module.named_parameters(recurse=False)):
                    if sum(weight is plain for weight in named) > 1:
                        raise Unsupported("a BMTrain block cannot share a parameter")
                    flat = bmt.DistributedParameter(plain.data, requires_grad=plain.requires_grad)
                    module._parameters[key], self.shapes[flat] = flat, plain.shape
            switches.route(block, bmt.Block(_Carrier(block), use_checkpoint=True))
        self.reached = Reached(objective.parameters())

    @staticmethod
    def _start() -> None:
        if bmt.config["initialized"]:
            return
        # BMTrain turns cuDNN off, but the control runs with it.
        cudnn = torch.backends.cudnn.enabled
        os.environ.update(RANK="0", WORLD_SIZE="1", NCCL_SOCKET_IFNAME="lo")
        with tempfile.TemporaryDirectory() as folder:
            bmt.init_distributed(f"file://{folder}/store")
        torch.backends.cudnn.enabled = cudnn

    def gradient(self, parameter: nn.Parameter) -> Tensor | None:
        torch.cuda.synchronize()
        shape = self.shapes.get(parameter, parameter.shape)
        return self.reached.or_none(parameter, None if parameter.grad is None else parameter.grad.view(shape))

    def clear(self) -> None:
        self.reached.parameters.clear()
        # A block's gradients are views of one buffer, which setting them to None would not clear.
        for parameter in self.module.parameters():
            if parameter in self.shapes and parameter.grad is not None:
                parameter.grad.zero_()
            else:
                parameter.grad = None
