"""The small models that the subjects of this folder change one thing about."""

from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, drop=0.0, width=16):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(drop)

    def branch(self, x):
        return self.down(self.drop(nn.functional.gelu(self.up(x))))

    def forward(self, x):
        return x + self.branch(x)


class Net(nn.Module):
    options = None

    def __init__(self, block=Block, width=16, depth=3):
        super().__init__()
        self.stem = nn.Linear(8, width)
        self.blocks = nn.ModuleList(block() for _ in range(depth))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.options = gradient_checkpointing_kwargs

    def run(self, block, *args):
        return checkpoint(block, *args, **self.options) if self.options else block(*args)

    def body(self, hidden):
        for block in self.blocks:
            hidden = self.run(block, hidden)
        return hidden

    def forward(self, x):
        return self.body(self.stem(x)).float().square().mean()


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))


class Base(nn.Module):
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed
        self.options: dict = {}
        self.stem = nn.Linear(8, 16)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None) -> None:
        self.options = {"use_reentrant": True, **(gradient_checkpointing_kwargs or {})}

    def run(self, fn, *args):
        return checkpoint(fn, *args, **self.options) if self.options else fn(*args)


class NetWithoutSwitch(nn.Module):
    def __init__(self, block, width=16):
        super().__init__()
        self.stem = nn.Linear(8, width)
        self.blocks = nn.ModuleList(block() for _ in range(3))

    def forward(self, x):
        hidden = self.stem(x)
        for block in self.blocks:
            hidden = block(hidden)
        return hidden.float().square().mean()
