"""What the first compilation would import. The warm parent imports it, so that no fork has to."""

import contextlib
import importlib

for _name in (
    "torch._inductor.compile_fx",
    "torch._dynamo.backends.debugging",
    "torch._functorch.aot_autograd",
):
    with contextlib.suppress(ImportError):
        importlib.import_module(_name)
