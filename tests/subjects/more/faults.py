"""Faults in other shapes than those of the folder above. Each class gives two subjects, such as
faults.py:NoisyRouter and faults.py:NoisyRouterMended, which has the catalogue's remedy written in.
A comment marks the line of each fault, with its cause and its module."""

import contextvars
import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from scaffold import Checkpointable
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(24), nn.Linear(24, 96), nn.Linear(48, 24)

    def forward(self, x, mask=None):
        y = self.down(F.glu(self.up(self.norm(x))))
        return x + (y if mask is None else y * mask)


class Net(Checkpointable):
    layer = Mixer

    def __init__(self, fixed):
        super().__init__()
        self.fixed = fixed
        self.tokens, self.readout = nn.Embedding(40, 24), nn.Linear(24, 40)
        self.layers = nn.ModuleList(self.layer() for _ in range(4))
        for layer in self.layers:
            layer.fixed = fixed

    def body(self, x):
        for layer in self.layers:
            x = self.run(layer, x)
        return x, 0

    def forward(self, ids):
        x, extra = self.body(self.tokens(ids))
        return SimpleNamespace(loss=F.cross_entropy(self.readout(x).flatten(0, 1), ids.flatten()) + extra)


def subject(cls):
    def build(fixed=False):
        return cls(fixed), {"ids": torch.randint(40, (6, 10))}

    globals()[f"{cls.__name__}Mended"] = partial(build, True)
    return build


@subject
class NoisyRouter(Net):
    class layer(Mixer):
        def __init__(self):
            super().__init__()
            self.noise = torch.Generator().manual_seed(5)

        def forward(self, x):
            source = None if self.fixed else self.noise
            jitter = torch.rand(x.shape, generator=source)  # fault: rng-not-replayed layers.0
            return super().forward(x * (0.99 + 0.02 * jitter))


@subject
class NumpyShift(Net):
    class layer(Mixer):
        def forward(self, x, shift=None):
            if shift is None:
                shift = int(np.random.randint(1, 20))  # fault: rng-not-replayed layers.0
            return super().forward(x.roll(shift, -1))

    def body(self, x):
        for layer in self.layers:
            x = self.run(layer, x, int(np.random.randint(1, 20)) if self.fixed else None)
        return x, 0


@subject
class BalanceLoss(Net):
    class layer(Mixer):
        def forward(self, x):
            y = super().forward(x)
            balance = y.softmax(-1).mean((0, 1)).square().sum()  # fault: hidden-tensor layers.0
            self.balance = None if self.fixed else balance
            return (y, balance) if self.fixed else y

    def body(self, x):
        total = 0
        for layer in self.layers:
            x = self.run(layer, x)
            x, balance = x if self.fixed else (x, layer.balance)
            total = total + balance
        return x, total


SHARPNESS = contextvars.ContextVar("sharpness", default=1.0)


@subject
class Tempered(Net):
    class layer(Mixer):
        def forward(self, x, sharpness=None):
            return super().forward(torch.tanh(x * (sharpness or SHARPNESS.get())))

    def body(self, x):
        token = SHARPNESS.set(1.25)
        for layer in self.layers:
            x = self.run(layer, x, SHARPNESS.get() if self.fixed else None)
        SHARPNESS.reset(token)  # fault: context-lost layers.0
        return x, 0


@subject
class DroppedMask(Net):
    def body(self, x):
        mask = (torch.arange(x.shape[1]) < 7).to(x.dtype)[:, None]
        for layer in self.layers:
            if self.options is None or self.fixed:
                x = self.run(layer, x, mask)
            else:
                x = checkpoint(layer, x, **self.options)  # fault: different-path layers.0
        return x, 0


@subject
class CutGraph(Net):
    def body(self, x):
        if self.options is not None and not self.fixed:
            x = x.detach().requires_grad_()  # fault: different-path -
        return super().body(x)


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.cast = layer, (torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))
        ctx.save_for_backward(x)
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad(), torch.autocast("cpu", *ctx.cast):
            y = ctx.layer(x)
        return None, torch.autograd.grad(y, x, grad)[0]  # fault: custom-function -


@subject
class InputOnlyCheckpoint(Net):
    def run(self, function, *args):
        if self.fixed or not (self.options or {}).get("use_reentrant"):
            return super().run(function, *args)
        return Recompute.apply(function, *args)


@subject
class InferenceShortcut(Net):
    class layer(Mixer):
        def forward(self, x):
            if self.training if self.fixed else torch.is_grad_enabled():
                x = F.gelu(x)  # fault: grad-mode layers.0
            else:
                x = x * torch.sigmoid(1.702 * x)
            return super().forward(x)


@subject
class SpareProbe(Net):
    class layer(Mixer):
        def __init__(self):
            super().__init__()
            self.probe = nn.Linear(24, 3)

        def forward(self, x):
            scores = self.probe(x)  # fault: unused-output layers.0.probe
            return super().forward(x), scores.detach() if self.fixed else scores

    def body(self, x):
        for layer in self.layers:
            x, _ = self.run(layer, x)
        return x, 0


@subject
class KeptForLogging(Net):
    class layer(Mixer):
        def forward(self, x):
            wide = self.up(self.norm(x))
            scores = (wide[..., None] * wide[..., None, :8]).softmax(-2)
            self.last_scores = None if self.fixed else scores  # fault: activations-retained layers.0
            return x + self.down(F.glu(scores.mean(-1)))


@subject
class Codebook(Net):
    class layer(Mixer):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(24))

        def track(self, x):
            self.centre = 0.9 * self.centre + 0.1 * x.detach().mean((0, 1))  # fault: state-mutated layers.0

        def forward(self, x):
            if not self.fixed:
                self.track(x)
            return super().forward(x - self.centre)

    def body(self, x):
        for layer in self.layers:
            if self.fixed:
                layer.track(x)
            x = self.run(layer, x)
        return x, 0


@subject
class ResidualInPlace(Net):
    def body(self, x):
        x = x * 1.0
        for layer in self.layers:
            update = self.run(lambda t, layer=layer: layer(t + 1.0), x)
            x = x + update if self.fixed else x.add_(update)  # fault: inplace-edit -
        return x, 0


@subject
class DepthScale(Net):
    def body(self, x):
        for depth, layer in enumerate(self.layers):
            late = lambda t, layer=layer: layer(t) / (1 + depth / 1000)  # noqa: E731
            bound = lambda t, layer=layer, depth=depth: layer(t) / (1 + depth / 1000)  # noqa: E731
            x = self.run(bound if self.fixed else late, x)  # fault: late-binding -
        return x, 0


@subject
class SharedKeys(Net):
    """The later layers read the first one's keys from the cache, if there is one."""

    class layer(Mixer):
        def forward(self, x, keys):
            return super().forward(x * torch.sigmoid(x if keys is None else keys))

    def __init__(self, fixed):
        super().__init__(fixed)
        self.config = SimpleNamespace(use_cache=True)

    def body(self, x):
        keys = x if self.fixed or (self.config.use_cache and self.options is None) else None
        for layer in self.layers:
            x = self.run(layer, x, keys)  # fault: cache-dropped layers.1
        return x, 0


@subject
class RareSkip(Net):
    """Two steps seldom meet the draw that skips a layer."""

    class layer(Mixer):
        def forward(self, x):
            u = float(torch.rand(())) if self.fixed else random.random()  # fault: rng-not-replayed layers.0
            return super().forward(x, 0.0 if u < 0.03 else None)


@subject
class LateSchedule(Net):
    """The counter matters only from its tenth call on."""

    class layer(Mixer):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 0 if self.fixed else 1  # fault: state-mutated layers.0
            return super().forward(x, 0.5 if self.calls >= 10 else None)

    def body(self, x):
        for layer in self.layers:
            layer.calls += 1 if self.fixed else 0
        return super().body(x)


@subject
class PositionsInPlace(Net):
    def __init__(self, fixed):
        super().__init__(fixed)
        self.tokens.requires_grad_(False)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
        super().gradient_checkpointing_enable(gradient_checkpointing_kwargs)
        self.tokens.register_forward_hook(lambda module, args, output: output.requires_grad_())

    def body(self, x):
        positions = torch.linspace(0, 1, x.shape[1])[:, None]
        return super().body(x + positions if self.fixed else x.add_(positions))  # fault: leaf-edited -


@subject
class BiasHandedOn(Net):
    """Each block returns the table that it got by keyword, so its backward would never end."""

    class layer(Mixer):
        def forward(self, x, bias):
            return super().forward(x * bias), bias

    def body(self, x):
        bias = torch.linspace(1, 2, 24)
        for layer in self.layers:
            block, given = (layer, (x, bias)) if self.fixed else (partial(layer, bias=bias), (x,))
            x, bias = self.run(block, *given)  # fault: hidden-tensor -
        return x, 0


@subject
class SwitchWithNoTaker(Net):
    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
        if not self.fixed:
            raise ValueError("no module takes the setting")  # fault: switch-raises -
        super().gradient_checkpointing_enable(gradient_checkpointing_kwargs)
