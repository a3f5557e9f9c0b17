"""An adapter's start position comes from a pre-hook that is gone by backward (huggingface/peft#2826); and
the checkpointed call gives two flags in the wrong order (huggingface/transformers#23366)."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.a, self.b = nn.Linear(16, 16), nn.Linear(16, 4), nn.Linear(4, 16)

    def forward(self, x, start=10**6):
        active = (torch.arange(x.shape[1]) >= start).to(x.dtype)[:, None]
        return self.base(x) + active * self.b(self.a(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qk, self.value = nn.Linear(16, 32, bias=False), Adapted()

    def forward(self, x, use_cache=False, output_attentions=False):
        q, k = self.qk(x).chunk(2, -1)
        attention = (q @ k.mT / 4).softmax(-1)
        return x + attention @ self.value(x), attention if output_attentions else None


class Net(nn.Module):
    def __init__(self, keep_hooks, right_order):
        super().__init__()
        self.keep_hooks, self.right_order, self.recompute = keep_hooks, right_order, None
        self.embed, self.layers = nn.Embedding(30, 16), nn.ModuleList(Layer() for _ in range(3))
        if keep_hooks:
            self.attach()

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def attach(self):
        return [layer.value.register_forward_pre_hook(lambda _, args: (*args, 4)) for layer in self.layers]

    def forward(self, tokens, output_attentions=True):
        handles = [] if self.keep_hooks else self.attach()
        x, penalty = self.embed(tokens), 0.0
        for layer in self.layers:
            if self.recompute:
                flags = (False, output_attentions) if self.right_order else (output_attentions, False)
                x, attention = checkpoint(layer, x, *flags, **self.recompute)
            else:
                x, attention = layer(x, output_attentions=output_attentions)
            if attention is not None:
                penalty = penalty + attention.square().sum(-1).mean()
        for handle in handles:
            handle.remove()
        return x.square().mean() + penalty


def build():
    return Net(False, False), {"tokens": torch.randint(30, (4, 10))}


def build_fixed():
    return Net(True, True), {"tokens": torch.randint(30, (4, 10))}
