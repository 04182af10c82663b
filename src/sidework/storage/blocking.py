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

from .claims import ClaimedJobs
from .client.connection import Connection
from .client.errors import Refused
from .session import WorkerSession

_BLOCK = 4  # Seconds. After that the wait starts anew, which proves the connection.
_REFUSED_PAUSE = 0.1  # A full server refuses BLMOVE, so the worker polls.
_FAILED_PAUSE = 0.5  # After a waiting connection could not be opened, or was closed.
_UNHEARD_TICKS = 3


class WatchLost(Exception):
    """A waiting connection has failed. It may have claimed a job, so the worker must join again."""


class _Watch:
    """One connection, which waits on one queue, or with `index` None, on the bells of many."""

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.connection: Connection | None = None
        self.replies: list[Any] = []
        self.overdue: float | None = None  # None while it is not waiting.
        self.rests_until = 0.0


class Waiter:
    """Sleeps until a connection of any shard's lookout is readable."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self._heard, self._said = socket.socketpair()
        self._said.setblocking(False)
        self.selector.register(self._heard, selectors.EVENT_READ)

    def interrupt(self) -> None:
        """End the current or the next `wait`. Any thread may call this."""
        with suppress(OSError):
            self._said.send(b".")

    def wait(self, timeout: float) -> list[tuple["BlockingFetch", Any]]:
        """Gives what to pass to each lookout's `read`."""
        found = []
        for key, _ in self.selector.select(timeout):
            if key.data is None:
                self._heard.recv(4096)
            else:
                found.append(key.data)
        return found

    def close(self) -> None:
        for each in (self.selector, self._heard, self._said):
            each.close()


class BlockingFetch:
    """The waiting connections to one shard. Raises what Desk does."""

    def __init__(self, session: WorkerSession, waiter: Waiter) -> None:
        self._session, self._selector = session, waiter.selector
        self.index = session.store.topology.known_shards.index(session.keys)
        self._watches: list[_Watch] = []
        self._radio: Connection | None = None
        self._unheard, self._checked_at = 0, 0.0
        self._may_subscribe, self._opens_at = True, 0.0
        self.news: list[bytes] = []
        self.stop_watching()

    def subscribe(self) -> bool:
        """Show other workers that this one lives, and listen for news. False if the server forbids it."""
        if self._radio is None and self._may_subscribe:
            session = self._session
            radio = session.new_connection()
            for channel in (session.keys("presence", session.host.identity), session.keys("news")):
                reply = radio.ask(("SSUBSCRIBE", channel))
                if type(reply) is ReplyError:
                    radio.close()
                    self._may_subscribe = False
                    return False
            self._radio, self._unheard = radio, 0
            self._selector.register(radio, selectors.EVENT_READ, (self, radio))
        return self._may_subscribe

    def check(self) -> None:
        """Call once a tick, after a `wait`. Raises if a connection has gone silent."""
        self._unheard += self._radio is not None
        # By the time of the last check: if this process has just been frozen, the replies may be there, unread.
        then, self._checked_at = self._checked_at, time.monotonic()
        if self._unheard > _UNHEARD_TICKS or any(
            watch.overdue and watch.overdue < then for watch in self._watches
        ):
            raise TimeoutError

    def watch(self) -> float | None:
        """Wait on every queue that is not paused. Gives when to call again if some must rest until then."""
        session, now, again = self._session, time.monotonic(), None
        for watch in self._watches:
            if watch.overdue is not None or watch.index in session.paused:
                continue
            if now < watch.rests_until:
                again = watch.rests_until
                continue
            if watch.connection is None:
                watch.connection = self._open(now)
                if watch.connection is None:
                    again = self._opens_at
                    continue
                self._selector.register(watch.connection, selectors.EVENT_READ, (self, watch))
            if watch.index is None:
                queue = None
                block = (
                    "BRPOP",
                    *(session.keys("bell", name) for name in session.queues[session.watched :]),
                    _BLOCK,
                )
            else:
                queue = session.queues[watch.index]
                block = (
                    "BLMOVE",
                    session.keys("queue", queue),
                    session.keys("landing", queue),
                    "RIGHT",
                    "LEFT",
                    _BLOCK,
                )
            watch.overdue = now + _BLOCK + session.store.timeout
            watch.connection.send([block, session.words(session.order(1, free=1, woken_by=queue))])
        return again

    def _open(self, now: float) -> Connection | None:
        """None if there is no connection to be had. The heartbeat then tells the worker of jobs."""
        if now >= self._opens_at:
            try:
                return self._session.new_connection()
            except TimeoutError:
                raise
            except (OSError, Refused):
                self._opens_at = now + _FAILED_PAUSE
        return None

    def read(self, source: Any) -> ClaimedJobs | None:
        """Gives the job that has come, if one has. Messages are left in `news`."""
        if self._radio is not None and source is self._radio:
            self._unheard = 0
            self.news += [
                message[2] for message in self._radio.arrived() if message[0] == b"smessage"
            ]
        elif (
            isinstance(source, _Watch) and source in self._watches and source.connection is not None
        ):
            try:
                source.replies += source.connection.arrived()
            except OSError:
                self._opens_at = time.monotonic() + _FAILED_PAUSE
                self.stop_watching()
                raise WatchLost from None
            if len(source.replies) == 2:
                (blocked, reply), source.replies, source.overdue = source.replies, [], None
                if type(blocked) is ReplyError:
                    source.rests_until = time.monotonic() + _REFUSED_PAUSE
                return self._session.batch(reply)
        return None

    def stop_watching(self) -> None:
        """Close the waiting connections. One may have just claimed a job, so the worker must join again."""
        for watch in self._watches:
            self._drop(watch.connection)
        session = self._session
        indexes = [*range(session.watched), *[None] * (session.watched < len(session.queues))]
        self._watches = [] if session.alone else list(map(_Watch, indexes))

    def disconnect(self) -> None:
        self.stop_watching()
        self._drop(self._radio)
        self._radio, self._unheard = None, 0
        self._may_subscribe, self._opens_at = True, 0.0

    def _drop(self, connection: Connection | None) -> None:
        if connection is not None:
            self._selector.unregister(connection)
            connection.close()
