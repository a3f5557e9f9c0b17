"""A training process's connection to gradparity, and through torch's store to the other machines."""

import contextlib
import datetime
import os
import sys
import threading
import time
from typing import Any, NoReturn

import torch.distributed as dist

from gradparity._engine import CommandLink
from gradparity.command.fork_server import FORKED_BY
from gradparity.common import errors
from gradparity.common.subject import Unsupported

# gradparity keeps the time.
_NO_LIMIT = datetime.timedelta(days=1)
_FAILED = "gradparity/failed"
_SECONDS_TO_FAIL_BY_ITSELF = 5


def _local_ranks() -> int:
    """As torchrun or DeepSpeed's launcher gives it; 0 if no launcher does."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 0)


def spans_machines() -> bool:
    return bool(dist.is_initialized() and 0 < _local_ranks() < dist.get_world_size())


class Connection:
    """Making one learns which trial to run."""

    def __init__(self) -> None:
        grouped = dist.is_initialized()
        self.rank = dist.get_rank() if grouped else int(os.environ.get("LOCAL_RANK") or 0)
        self.ranks = dist.get_world_size() if grouped else _local_ranks() or 1
        local = _local_ranks() if spans_machines() else self.ranks
        self.store: Any = dist.distributed_c10d._get_default_store() if spans_machines() else None
        self.link = CommandLink()
        forked_by = int(os.environ.get(FORKED_BY, 0))
        request = self.link.join(forked_by=forked_by, rank=self.rank, ranks=self.ranks, local_ranks=local)
        trial = self.link.agree(self._from_every_rank("request", request))
        if trial is None:
            self.finish()
        self.trial = trial
        if trial.float64 and self.ranks > 1:
            self.give_up("a distributed wrapper makes its buffers for the dtype that the weights had")
        if self.store is not None:
            threading.Thread(target=self._exit_after_a_failure_elsewhere, daemon=True).start()

    def _exit_after_a_failure_elsewhere(self) -> None:
        """A collective may wait for the failed rank until the time limit."""
        with contextlib.suppress(RuntimeError):
            while not self.store.check([_FAILED]):
                time.sleep(0.2)
        time.sleep(_SECONDS_TO_FAIL_BY_ITSELF)
        print("gradparity: a rank on another machine has failed", file=sys.stderr)
        os._exit(1)

    def _from_every_rank(self, topic: str, own: bytes, wait: bool = True) -> list[bytes]:
        if self.store is None:
            return [own]
        keys = [f"gradparity/{topic}/{rank}" for rank in range(self.ranks)]
        self.store.set(keys[self.rank], own)
        if not wait:
            return []
        self.store.wait(keys, _NO_LIMIT)
        return list(map(self.store.get, keys))

    def finish(self, error: BaseException | None = None) -> NoReturn:
        """Hands over the record, and waits to be ended."""
        # No machine may end its ranks while another still needs them. The store may go first.
        with contextlib.suppress(RuntimeError):
            if error is not None and self.store is not None:
                self.store.set(_FAILED, "yes")
            self._from_every_rank("done", b"done", wait=error is None)
        self.link.finish(None if error is None else errors.explain(error, outside_is_subjects=True))
        sys.exit(1)

    def give_up(self, reason: str) -> NoReturn:
        self.finish(Unsupported(reason))
