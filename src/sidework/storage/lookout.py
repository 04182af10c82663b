"""How a worker waits: for a job, for news, or for its own threads.

A waiting connection has two commands under way. The first, BLMOVE, blocks until anyone pushes a job, Ruby
included, and Redis serves one waiter for each job. The second is an exchange that claims a job, which Redis
runs at once, so the job reaches the worker in a single trip and through the same checks as any other.
"""

import selectors
import socket
import time
from contextlib import suppress
from typing import Any

from hiredis import ReplyError

from .connection import Connection
from .desk import Batch, Desk

_BLOCK = 4  # Seconds. After that the wait starts anew, which proves the connection.
_REFUSED_PAUSE = 0.1  # A full server refuses BLMOVE, so the worker polls.
_UNHEARD_TICKS = 3


class _Watch:
    """One connection, which waits on one queue, or with `index` None, on the bells of many."""

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.connection: Connection | None = None
        self.replies: list[Any] = []
        self.overdue: float | None = None  # None while it is not waiting.
        self.rests_until = 0.0


class Lookout:
    """Raises what Desk does."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._selector = selectors.DefaultSelector()
        self._heard, self._said = socket.socketpair()
        self._said.setblocking(False)
        self._selector.register(self._heard, selectors.EVENT_READ)
        self._watches: list[_Watch] = []
        self._radio: Connection | None = None
        self._unheard = 0
        self.news: list[bytes] = []
        self.stop_watching()

    def interrupt(self) -> None:
        """End the current or the next `wait`. Any thread may call this."""
        with suppress(OSError):
            self._said.send(b".")

    def subscribe(self) -> bool:
        """Show other workers that this one lives, and listen for news. False if the server forbids it."""
        if self._radio is None:
            desk = self._desk
            radio = Connection(desk.store.address, desk.store.timeout)
            for channel in (desk.keys("presence", desk.host.identity), desk.keys("news")):
                reply = radio.ask(("SSUBSCRIBE", channel))
                if type(reply) is ReplyError:
                    radio.close()
                    return False
            self._radio, self._unheard = radio, 0
            self._selector.register(radio, selectors.EVENT_READ, radio)
        return True

    def check(self) -> None:
        """Call once a tick, after a `wait`. Raises if a connection has gone silent."""
        self._unheard += self._radio is not None
        now = time.monotonic()
        if self._unheard > _UNHEARD_TICKS or any(watch.overdue and watch.overdue < now for watch in self._watches):
            raise TimeoutError

    def watch(self) -> float | None:
        """Wait on every queue that is not paused. Gives when to call again if some must rest until then."""
        desk, now, again = self._desk, time.monotonic(), None
        for watch in self._watches:
            if watch.overdue is not None or watch.index in desk.paused:
                continue
            if now < watch.rests_until:
                again = watch.rests_until
                continue
            if watch.connection is None:
                watch.connection = Connection(desk.store.address, desk.store.timeout)
                self._selector.register(watch.connection, selectors.EVENT_READ, watch)
            if watch.index is None:
                queue = None
                block = ("BRPOP", *(desk.keys("bell", name) for name in desk.queues[desk.watched :]), _BLOCK)
            else:
                queue = desk.queues[watch.index]
                block = (
                    "BLMOVE",
                    desk.keys("queue", queue),
                    desk.keys("landing", queue),
                    "RIGHT",
                    "LEFT",
                    _BLOCK,
                )
            watch.overdue = now + _BLOCK + desk.store.timeout
            watch.connection.send([block, desk.words(desk.order(1, free=1, woken_by=queue))])
        return again

    def wait(self, timeout: float) -> list[Batch]:
        """Wait for something to happen. Gives the jobs that have come; messages are left in `news`."""
        batches = []
        for key, _ in self._selector.select(timeout):
            source = key.data
            if source is None:
                self._heard.recv(4096)
            elif isinstance(source, Connection):
                self._unheard = 0
                self.news += [message[2] for message in source.arrived() if message[0] == b"smessage"]
            else:
                source.replies += source.connection.arrived()
                if len(source.replies) == 2:
                    (blocked, reply), source.replies, source.overdue = source.replies, [], None
                    if type(blocked) is ReplyError:
                        source.rests_until = time.monotonic() + _REFUSED_PAUSE
                    batches.append(self._desk.batch(reply))
        return batches

    def stop_watching(self) -> None:
        """Close the waiting connections. One may have just claimed a job, so the worker must join again."""
        for watch in self._watches:
            self._drop(watch.connection)
        desk = self._desk
        indexes = [*range(desk.watched), *[None] * (desk.watched < len(desk.queues))]
        self._watches = [] if desk.alone else list(map(_Watch, indexes))

    def disconnect(self) -> None:
        self.stop_watching()
        self._drop(self._radio)
        self._radio, self._unheard = None, 0

    def close(self) -> None:
        self.disconnect()
        for each in (self._selector, self._heard, self._said):
            each.close()

    def _drop(self, connection: Connection | None) -> None:
        if connection is not None:
            self._selector.unregister(connection)
            connection.close()
