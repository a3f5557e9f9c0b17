"""What the first compilation would import. It is imported before the forks, so that they need not."""

import contextlib
import importlib

_MODULES = [
    "torch._dynamo.backends.debugging",
    "torch._inductor.compile_fx",
    "torch._inductor.compiler_bisector",
    "torch.distributed.tensor.experimental",
    "torch.export._trace",
]

for _name in _MODULES:
    with contextlib.suppress(ImportError):
        importlib.import_module(_name)
