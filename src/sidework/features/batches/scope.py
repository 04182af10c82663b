"""The open `with app.batch(...)` blocks: finding the current one, and keeping them all alive."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import Any, NamedTuple
from weakref import WeakSet

from ...core.run import CURRENT, Run
from ...enqueue.producer import Producer
from .commands import BatchCommands

RENEW_EVERY = 300.0  # Seconds. After an hour without a renewal, the producer is considered dead.


class _Block(NamedTuple):
    batch: BatchCommands
    run: Run | None  # The job that opened it, if any.


_INNERMOST: ContextVar[_Block | None] = ContextVar("sidework.batch", default=None)


class _Renewer:
    """Renews all the open batches of a process, on a thread that runs while there are any."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = False
        self._open: WeakSet[BatchCommands] = WeakSet()

    def add(self, batch: BatchCommands) -> None:
        with self._changed:
            self._open.add(batch)
            if not self._running:
                threading.Thread(target=self._serve, name="sidework-batches", daemon=True).start()
                self._running = True

    def remove(self, batch: BatchCommands) -> None:
        with self._changed:
            self._open.discard(batch)
            if not self._open:
                self._changed.notify()

    def _serve(self) -> None:
        # Each round is a call of its own, so that no batch is referenced during the wait.
        while self._wait_and_renew():
            pass

    def _wait_and_renew(self) -> bool:
        """Wait for one interval and renew the open batches. Returns False if there are none."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open, RENEW_EVERY)
            batches = list(self._open)
            self._running = bool(batches)
        for batch in batches:
            with suppress(Exception):  # There are many more chances within the hour.
                batch.producer.store.run(batch.renew())
        return bool(batches)


# By process id, since a forked child inherits no threads.
_renewers: defaultdict[int, _Renewer] = defaultdict(_Renewer)


def enter(batch: BatchCommands) -> Token[Any]:
    """Make this batch the innermost block, and start renewing it. Returns a token for `leave`."""
    _renewers[os.getpid()].add(batch)
    return _INNERMOST.set(_Block(batch, CURRENT.get()))


def leave(batch: BatchCommands, token: Token[Any]) -> None:
    """Undo `enter`."""
    _renewers[os.getpid()].remove(batch)
    _INNERMOST.reset(token)


def innermost(producer: Producer) -> BatchCommands | None:
    """Return the batch of the innermost open block, if it is one of this producer's."""
    block = _INNERMOST.get()
    if block is None or block.batch.producer is not producer:
        return None
    # A job inherits the context of a block in which its worker was started, but is not inside it.
    return block.batch if block.run is CURRENT.get() else None


def enclosing_id(producer: Producer) -> str | None:
    """Return the id of the batch in whose block or member the calling code runs, if any."""
    if batch := innermost(producer):
        return batch.id
    run = CURRENT.get()
    if run is None or run.worker.producer is not producer:
        return None
    batch_id: str | None = run.tie("batch")
    return batch_id
