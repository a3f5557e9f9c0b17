"""Upper layers borrow keys and values through the cache, which checkpointing turns off; they then use their
own. Follows unslothai/unsloth-zoo#813."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    def __init__(self, borrows):
        super().__init__()
        self.borrows = borrows
        self.q, self.kv = nn.Linear(16, 16), nn.Linear(16, 32, bias=False)
        self.ff = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))

    def forward(self, x, past_key_values, lent):
        if self.borrows and lent is not None:
            kv = lent
        elif self.borrows and past_key_values is not None:
            kv = past_key_values["shared"]
        else:
            kv = self.kv(x)
            if past_key_values is not None:
                past_key_values["shared"] = kv
        mixed = nn.functional.scaled_dot_product_attention(self.q(x), *kv.chunk(2, -1), is_causal=True)
        return x + self.ff(mixed), kv


class Net(nn.Module):
    def __init__(self, hand_over):
        super().__init__()
        self.hand_over, self.recompute = hand_over, None
        self.embed = nn.Embedding(30, 16)
        self.layers = nn.ModuleList(Layer(borrows=index >= 2) for index in range(4))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def forward(self, tokens, use_cache=True):
        if self.recompute and self.training:
            use_cache = False
        past_key_values = {} if use_cache else None
        x, kv = self.embed(tokens), None
        for layer in self.layers:
            args = (x, past_key_values, kv if self.hand_over else None)
            x, kv = checkpoint(layer, *args, **self.recompute) if self.recompute else layer(*args)
        return x


def build():
    return Net(False), {"tokens": torch.randint(30, (4, 10))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(30, (4, 10))}
