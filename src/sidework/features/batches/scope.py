"""The `with` blocks that are open: which one this code is in, and telling Redis that their producer lives."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ...core.run import CURRENT, Run
from ...enqueue.producer import Producer

if TYPE_CHECKING:
    from .commands import BatchCommands

RENEW_EVERY = 300.0  # After an hour without a word, features/batch.lua takes the producer for dead.

_INNERMOST: "ContextVar[tuple[BatchCommands, Run | None] | None]" = ContextVar(
    "sidework.batch", default=None
)


class _Renewer:
    """One thread for all of a process's blocks, for as long as it has any."""

    def __init__(self) -> None:
        self._changed, self._running = threading.Condition(), False
        self._open: WeakSet[BatchCommands] = WeakSet()

    def add(self, orders: "BatchCommands") -> None:
        with self._changed:
            self._open.add(orders)
            if not self._running:
                threading.Thread(target=self._serve, name="sidework-batches", daemon=True).start()
                self._running = True

    def remove(self, orders: "BatchCommands") -> None:
        with self._changed:
            self._open.discard(orders)
            if not self._open:
                self._changed.notify()

    def _serve(self) -> None:
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not self._open, RENEW_EVERY)
            due = list(self._open)
            self._running = bool(due)
        for orders in due:
            with suppress(Exception):  # There are many more turns within the hour.
                orders.producer.store.run(orders.renew())
        return bool(due)


_renewers: defaultdict[int, _Renewer] = defaultdict(
    _Renewer
)  # By process id, since a fork keeps no thread.


def enter(orders: "BatchCommands") -> Token[Any]:
    _renewers[os.getpid()].add(orders)
    return _INNERMOST.set((orders, CURRENT.get()))


def leave(orders: "BatchCommands", token: Token[Any]) -> None:
    _renewers[os.getpid()].remove(orders)
    _INNERMOST.reset(token)


def innermost(producer: Producer) -> "BatchCommands | None":
    # A job may have inherited the context of a block, from a worker that was started in it.
    block = _INNERMOST.get()
    return (
        block[0] if block and block[0].producer is producer and block[1] is CURRENT.get() else None
    )


def enclosing(producer: Producer) -> str | None:
    """The batch whose block or member this code is in."""
    if block := innermost(producer):
        return block.id
    run = CURRENT.get()
    return run.tie("batch") if run is not None and run.worker.producer is producer else None
