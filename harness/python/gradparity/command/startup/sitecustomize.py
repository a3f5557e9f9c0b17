"""Python imports this before a command's first line, since its folder is first on PYTHONPATH."""

import importlib.util
import os
import sys

_FOLDER = os.path.dirname(__file__)


def _start_gradparity() -> None:
    """Loads the package from around this file, so the interpreter need not have it installed."""
    package = os.path.dirname(os.path.dirname(_FOLDER))
    spec = importlib.util.spec_from_file_location("gradparity", os.path.join(package, "__init__.py"))
    assert spec is not None
    sys.modules["gradparity"] = importlib.util.module_from_spec(spec)
    importlib.import_module("gradparity.command.bootstrap").start()


def _run_own_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = ours
    else:
        importlib.import_module(__name__)


sys.path[:] = [path for path in sys.path if path != _FOLDER]
_start_gradparity()
_run_own_sitecustomize()
