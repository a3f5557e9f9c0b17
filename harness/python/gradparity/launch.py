"""Where a warm parent starts. It imports nothing heavy until it knows that it can run."""

import gc
import sys
from importlib.util import find_spec


def main() -> None:
    if find_spec("gradparity._engine") is None:
        sys.exit(f"this gradparity was not built for Python {sys.version.split()[0]}: install it there too")
    if find_spec("torch") is None:
        sys.exit("torch is not installed there: pip install torch, or name an interpreter with --python")
    gc.disable()  # Imports make little garbage, and Host.warm turns it on again.
    from gradparity import _engine
    from gradparity.common import accesses

    accesses.install()
    from gradparity.host import Host

    _engine.serve(Host(), int(sys.argv[-1]))
