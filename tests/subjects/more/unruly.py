"""Healthy models that misbehave as programs. Each does so only in its non-reentrant forward, unless
its name says otherwise."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from functools import partial

import torch
from neighbour import blocks
from torch import nn
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    def __init__(self, act, always):
        super().__init__()
        self.act, self.always, self.options = act, always, None
        self.stem, self.blocks = nn.Linear(8, 16), blocks()

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.options = gradient_checkpointing_kwargs

    def forward(self, x):
        if self.always or self.options == {"use_reentrant": False}:
            self.act()
        x = self.stem(x)
        for block in self.blocks:
            x = checkpoint(block, x, **self.options) if self.options else block(x)
        return x


def unruly(act, always=False):
    return Model(act, always), (torch.randn(8, 12, 8),)


def refuse():
    raise RuntimeError("no <b>way</b> \x1b[31m")


def start_workers():
    threading.Thread(target=time.sleep, args=(600,)).start()
    child = subprocess.Popen(["sleep", "600"])
    with open(os.environ["CHILDREN"], "a") as file:
        print(child.pid, file=file)


def change_settings():
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float64)
    torch.nn.Linear.forward = None


calm = partial(unruly, lambda: None)
raises = partial(unruly, refuse)
exits = partial(unruly, lambda: sys.exit(0))
exits_at_once = partial(unruly, lambda: os._exit(0))
aborts = partial(unruly, os.abort)
segfaults = partial(unruly, lambda: ctypes.string_at(0))
hangs = partial(unruly, lambda: time.sleep(600))
wants_too_much_memory = partial(unruly, lambda: torch.empty(2**46))
changes_settings = partial(unruly, change_settings)
always_floods = partial(unruly, lambda: print("first words", "x" * 5_000_000, "last words"), True)
always_reads_input = partial(unruly, lambda: print("read", repr(sys.stdin.read())), True)
always_changes_directory = partial(unruly, lambda: os.chdir("/"), True)
always_starts_workers = partial(unruly, start_workers, True)
always_raises = partial(unruly, refuse, True)


def build_raises():
    refuse()


def build_aborts():
    print("about to abort")
    os.abort()


def build_hangs():
    time.sleep(600)


def always_unseeded():
    model, inputs = calm()
    model.stem.register_forward_hook(lambda module, args, output: output * (1 + os.urandom(1)[0] / 256))
    return model, inputs


def always_zero():
    model, inputs = calm()
    return {"model": model, "inputs": inputs, "loss": lambda model, batch: 0 * model(*batch).sum()}
