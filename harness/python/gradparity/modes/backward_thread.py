"""Runs autograd's engine on a thread of its own on a CPU, as torch does for a GPU."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import overrides
from torch.utils import _python_dispatch

# torch 2.0 cannot say.
is_multithreading_enabled = getattr(torch._C, "_is_multithreading_enabled", lambda: True)


class BackwardThread:
    """As a GPU's thread, it gets torch's thread-local settings from its caller, and none of Python's."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1)

    def run(self, backward: Callable[[], Any]) -> Any:
        if not is_multithreading_enabled():
            return backward()
        threads, caches_casts = torch.get_num_threads(), torch.is_autocast_cache_enabled()
        autocast = torch.autocast("cpu") if torch._C._is_any_autocast_enabled() else contextlib.nullcontext()
        modes = [
            *((overrides, mode) for mode in overrides._get_current_function_mode_stack()),
            *((_python_dispatch, mode) for mode in _python_dispatch._get_current_dispatch_mode_stack()),
        ]
        # Before torch 2.7 there is no way to ask for them.
        hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)(True)

        def with_callers_settings() -> Any:
            torch.set_num_threads(threads)
            torch.set_autocast_cache_enabled(caches_casts)
            with autocast, contextlib.ExitStack() as stack:
                if hooks:
                    stack.enter_context(torch.autograd.graph.saved_tensors_hooks(*hooks))
                for library, mode in modes:
                    library._push_mode(mode)
                    stack.callback(library._pop_mode)
                return backward()

        return self.executor.submit(with_callers_settings).result()

    def close(self) -> None:
        self.executor.shutdown()
