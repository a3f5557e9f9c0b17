"""A causal video model keeps a rolling window of frame keys in a dict that attention updates as it goes.
Follows NVlabs/LongLive#16."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.kv = nn.Linear(16, 16), nn.Linear(16, 32, bias=False)
        self.ff = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))

    def forward(self, x, window):
        kv = torch.cat([window["kv"], self.kv(x)], 1)
        window["kv"] = kv[:, -8:].detach()
        mixed = nn.functional.scaled_dot_product_attention(self.q(x), *kv.chunk(2, -1))
        return x + self.ff(mixed)

    def pure(self, x, past):
        window = {"kv": past}
        return self(x, window), window["kv"]


class Net(nn.Module):
    def __init__(self, update_outside):
        super().__init__()
        self.update_outside, self.recompute = update_outside, None
        self.patch = nn.Linear(6, 16)
        self.layers = nn.ModuleList(Layer() for _ in range(2))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.recompute = dict(gradient_checkpointing_kwargs)

    def call(self, function, *args):
        return checkpoint(function, *args, **self.recompute) if self.recompute else function(*args)

    def forward(self, video):
        windows = [{"kv": video.new_zeros(len(video), 0, 32)} for _ in self.layers]
        frames = []
        for frame in video.unbind(1):
            x = self.patch(frame)
            for layer, window in zip(self.layers, windows):
                if self.update_outside:
                    x, window["kv"] = self.call(layer.pure, x, window["kv"])
                else:
                    x = self.call(layer, x, window)
            frames.append(x)
        return torch.stack(frames, 1)


def build():
    return Net(False), {"video": torch.randn(3, 4, 4, 6)}


def build_fixed():
    return Net(True), {"video": torch.randn(3, 4, 4, 6)}
