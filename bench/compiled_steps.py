"""Prints the time that plain PyTorch takes for both sides of one compiled case, after the same imports."""

import importlib
import sys
import time

import torch

from gradparity.modes import compiler

importlib.import_module("gradparity.modes.compiler_imports")
torch.set_num_threads(1)
compiler.warm_inductor()
cls, config, batches = torch.load(sys.argv[1], weights_only=False)
start = time.perf_counter()
for checkpointing in (False, True):
    model = cls(config).train()
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    for layer in model.model.layers:
        layer.compile()
    for batch in batches:
        model(**batch).loss.backward()
print(time.perf_counter() - start)
