"""The small models and batches that the subjects share, so that each subject holds only its fault.

Four subjects do not import this, because tests copy them to other folders: frozen_inputs.py,
healthy_dropout.py, batchnorm_updated_twice.py and inplace_input_edit.py."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Checkpointable(nn.Module):
    """Has the enable method of transformers. Once that is called, each `run` is a region."""

    options = None

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
        self.options = {"use_reentrant": True, **(gradient_checkpointing_kwargs or {})}

    def run(self, function, *args):
        return checkpoint(function, *args, **self.options) if self.options else function(*args)


def mlp():
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))


class Stack(Checkpointable):
    """Adds each block's output to its input, outside the region. `fixed` leaves the fault out."""

    def __init__(self, fixed=False):
        super().__init__()
        self.fixed = fixed
        self.stem = nn.Linear(8, 16)
        self.blocks = nn.ModuleList(self.make_blocks())

    def make_blocks(self):
        return [mlp() for _ in range(3)]

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + self.run(block, h)
        return h.square().mean()


def stack_batch():
    return {"x": torch.randn(8, 12, 8)}


def twins(make_model, make_batch=stack_batch):
    """Returns a subject's `build` and `build_fixed`. `make_model` takes `fixed`."""

    def build(fixed):
        return make_model(fixed), make_batch()

    return partial(build, False), partial(build, True)


class Block(nn.Module):
    def __init__(self, drop=0.0, width=16):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(drop)

    def branch(self, x):
        return self.down(self.drop(nn.functional.gelu(self.up(x))))

    def forward(self, x):
        return x + self.branch(x)


class Net(Checkpointable):
    """Chains blocks that hold their own residual connection, such as `Block`."""

    def __init__(self, block=Block, width=16, depth=3):
        super().__init__()
        self.stem = nn.Linear(8, width)
        self.blocks = nn.ModuleList(block() for _ in range(depth))

    def body(self, hidden):
        for block in self.blocks:
            hidden = self.run(block, hidden)
        return hidden

    def forward(self, x):
        return self.body(self.stem(x)).float().square().mean()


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


def batch():
    return (torch.randn(4, 32, 8),)


def recomputing():
    """Whether a backward pass is running."""
    return torch._C._current_graph_task_id() != -1


def llama_config(layers=2, **settings):
    # Imported here, so that the other subjects run without transformers.
    from transformers import LlamaConfig

    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    return LlamaConfig(**sizes, num_hidden_layers=layers, **settings)


def tokens():
    ids = torch.randint(1, 64, (4, 16))
    return {"input_ids": ids, "labels": ids}
