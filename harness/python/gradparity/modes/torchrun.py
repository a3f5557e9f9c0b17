"""The key-value store of the group that torchrun started."""

import datetime
import functools
import os
from typing import Any

import torch.distributed as dist

# The store refuses a value above 8 MB.
_PART = 4 * 2**20
_prefix = ""


def _connect(serve: bool = False) -> Any:
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    # The engine enforces the timeout.
    timeout = datetime.timedelta(days=1)
    return dist.TCPStore(address, port, is_master=serve, timeout=timeout, wait_for_workers=False)


@functools.cache
def serve() -> Any:
    """Some of torchrun's rendezvous leave it to rank 0 to run the store."""
    shared = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return None if shared or os.environ["RANK"] != "0" else _connect(serve=True)


def group_store(name: str) -> Any:
    """In a fork of the worker, which cannot share the worker's connection."""
    return dist.PrefixStore(f"{_prefix}/{name}", _connect())


class Store:
    """See Store in harness/engine/recording/host.h. Every rank starts its workers in the same order."""

    def __init__(self) -> None:
        global _prefix
        store = _connect()
        run = f"gradparity/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        _prefix = f"{run}/{store.add(run + '/workers/' + os.environ['RANK'], 1)}"
        self.store = dist.PrefixStore(_prefix, store)

    def _parts(self, key: str) -> list[str]:
        return [f"{key}/{index}" for index in range(self.store.add(key, 0))]

    def put(self, key: str, value: bytes) -> None:
        starts = range(0, len(value) + 1, _PART)
        for index, start in enumerate(starts):
            self.store.set(f"{key}/{index}", value[start : start + _PART])
        self.store.add(key, len(starts))

    def get(self, key: str) -> bytes | None:
        parts = self._parts(key)
        return b"".join(map(self.store.get, parts)) if parts else None

    def erase(self, key: str) -> None:
        for part in [*self._parts(key), key]:
            self.store.delete_key(part)
