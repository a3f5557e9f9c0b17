"""A real fault in bf16, whose control is killed each time, as the OOM killer would."""

import os
import time

import torch
from scaffold import Block, Net, batch
from torch.utils.checkpoint import checkpoint


class Hasty(Net):
    mishap, replay = None, False

    def run(self, block, x):
        half = torch.is_autocast_enabled("cpu")
        if self.options:
            return checkpoint(block, x, preserve_rng_state=self.replay or not half, **self.options)
        if half and self.mishap:
            self.mishap()
        return block(x)


def make(mishap=None, replay=False):
    model = Hasty(lambda: Block(0.3))
    model.mishap, model.replay = mishap, replay
    return model, batch()


def build():
    return make(lambda: os.kill(os.getpid(), 9))


def build_slow():
    """Run it with --timeout 8."""
    return make(lambda: time.sleep(10))


def build_undisturbed():
    return make()


def build_fixed():
    return make(replay=True)
