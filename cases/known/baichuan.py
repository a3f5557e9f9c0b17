"""A decoder in Baichuan's style: fused QKV, ALiBi, and the old `_set_gradient_checkpointing`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import PretrainedConfig, PreTrainedModel

from .tokens import VOCABULARY, subject

WIDTH, HEADS = 32, 4


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_norm, self.post_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.W_pack, self.o_proj = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up_proj, self.down_proj = nn.Linear(WIDTH, 4 * WIDTH, False), nn.Linear(2 * WIDTH, WIDTH, False)

    def forward(self, hidden: Tensor, alibi: Tensor) -> Tensor:
        packed = self.W_pack(self.input_norm(hidden))
        query, key, value = packed.view(*hidden.shape[:2], 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        weights = (query @ key.transpose(2, 3) * (WIDTH / HEADS) ** -0.5 + alibi).softmax(-1)
        hidden = hidden + self.o_proj((weights @ value).transpose(1, 2).flatten(2))
        gate, up = self.up_proj(self.post_norm(hidden)).chunk(2, -1)
        return hidden + self.down_proj(functional.silu(gate) * up)


class Decoder(PreTrainedModel):
    supports_gradient_checkpointing = True

    def __init__(self, region: Any = None) -> None:
        super().__init__(PretrainedConfig())
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, False)
        self.region, self.gradient_checkpointing = region, False
        distance = torch.arange(12.0) - torch.arange(12.0)[:, None]
        slopes = 2 ** (-8 * torch.arange(1, HEADS + 1) / HEADS)
        self.register_buffer("alibi", (slopes[:, None, None] * distance).masked_fill(distance > 0, -1e4))

    def get_input_embeddings(self) -> nn.Module:
        return self.embed

    def _set_gradient_checkpointing(self, module: nn.Module, value: bool = False) -> None:
        if isinstance(module, Decoder):
            module.gradient_checkpointing = value

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        hidden = self.embed(input_ids)
        for layer in self.layers:
            if self.gradient_checkpointing:
                hidden = (self.region or checkpoint)(layer, hidden, self.alibi)
            else:
                hidden = layer(hidden, self.alibi)
        return functional.cross_entropy(self.lm_head(hidden)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


class NoBarrier(torch.autograd.Function):
    """A reentrant checkpoint that saves no random state, and so runs on any device."""

    @staticmethod
    def forward(ctx: Any, layer: nn.Module, hidden: Tensor, alibi: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(hidden, alibi)
        return layer(hidden, alibi)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        hidden, alibi = ctx.saved_tensors
        hidden = hidden.detach().requires_grad_()
        with torch.enable_grad():
            ctx.layer(hidden, alibi).backward(gradient)
        return None, hidden.grad, None


def build() -> dict[str, Any]:
    return subject(Decoder())


def without_barrier() -> dict[str, Any]:
    return subject(Decoder(NoBarrier.apply))


def shared() -> dict[str, Any]:
    model = Decoder()
    model.layers[1].W_pack.weight = model.layers[0].W_pack.weight
    return subject(model)
