"""How an idle worker waits: for a job, for a notification, or for its own threads.

A blocking fetch sends two commands at once. The first, BLMOVE, blocks until any client pushes a
job, Ruby included, and Redis wakes one waiting worker for each job. The second is an exchange that
claims one job, which Redis runs as soon as the first returns. So the job reaches the worker in a
single trip, and through the same checks as any other.
"""

import math
import selectors
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hiredis import ReplyError

from .claims import ClaimedJobs
from .client.connection import Connection
from .client.errors import Refused
from .session import WorkerSession

# In seconds.
_BLOCK_TIMEOUT = 4  # The fetch then starts again, which shows that its connection is alive.
_REFUSED_PAUSE = 0.1  # A full server refuses BLMOVE, so the worker polls.
_FAILED_PAUSE = 0.5  # After a blocking connection could not be opened, or was closed.

_MAX_MISSED_PINGS = 3  # Each heartbeat publishes one to the worker's own subscription.


class BlockingFetchLost(Exception):
    """A blocking connection failed. It may have claimed a job, so the worker must register anew."""


@dataclass(eq=False, slots=True)
class _QueueWait:
    """One blocking connection, and what it waits on."""

    # None for the connection that waits on the wake-up tokens of all the remaining queues.
    queue_index: int | None
    connection: Connection | None = None
    replies: list[Any] = field(default_factory=list)
    deadline: float | None = None  # When the replies are overdue. None while it is not waiting.
    paused_until: float = 0.0


Source = _QueueWait | Connection  # What became readable: a blocking connection or a subscription.


class Waiter:
    """Sleeps until a connection to any shard is readable, or another thread interrupts it."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._selector.register(self._wake_reader, selectors.EVENT_READ)

    def add(self, connection: Connection, fetch: "BlockingFetch", source: Source) -> None:
        """Make `wait` return `fetch` and `source` whenever the connection is readable."""
        self._selector.register(connection, selectors.EVENT_READ, (fetch, source))

    def remove(self, connection: Connection) -> None:
        """Stop waiting for a connection."""
        self._selector.unregister(connection)

    def interrupt(self) -> None:
        """End the current or the next `wait`. Any thread may call this."""
        with suppress(OSError):
            self._wake_writer.send(b".")

    def wait(self, timeout: float) -> list[tuple["BlockingFetch", Source]]:
        """Return each fetch that has something to read, with the source to pass to its `read`."""
        readable = []
        for key, _ in self._selector.select(timeout):
            if key.data is None:
                self._wake_reader.recv(4096)
            else:
                readable.append(key.data)
        return readable

    def close(self) -> None:
        """Free the waiter's descriptors."""
        self._selector.close()
        self._wake_reader.close()
        self._wake_writer.close()


class BlockingFetch:
    """A worker's blocking connections to one shard, and its subscription there.

    Its methods raise the same errors as those of `WorkerSession`.
    """

    def __init__(self, session: WorkerSession, waiter: Waiter) -> None:
        self.keys = session.keys
        self._session = session
        self._waiter = waiter
        self._waits = self._new_waits()
        self._reopen_at = 0.0
        self._checked_at = 0.0
        self._subscription: Connection | None = None
        self._may_subscribe = True
        self._missed_pings = 0
        self._notifications: list[bytes] = []

    def subscribe(self) -> bool:
        """Listen for notifications, which also shows other workers that this one is alive.

        Returns False if the server forbids it.
        """
        if self._subscription is None and self._may_subscribe:
            connection = self._session.new_connection()
            identity = self._session.worker.identity
            for channel in (self.keys("presence", identity), self.keys("notifications")):
                if type(connection.call(("SSUBSCRIBE", channel))) is ReplyError:
                    connection.close()
                    self._may_subscribe = False
                    return False
            self._subscription = connection
            self._missed_pings = 0
            self._waiter.add(connection, self, connection)
        return self._may_subscribe

    def start(self) -> float:
        """Wait on every queue that is not paused.

        Returns when to call this again for those that cannot be waited on yet, or infinity.
        """
        session, now = self._session, time.monotonic()
        retry_at = math.inf
        for wait in self._waits:
            if wait.deadline is not None or wait.queue_index in session.paused:
                continue
            if now < wait.paused_until:
                retry_at = wait.paused_until
                continue
            if wait.connection is None:
                wait.connection = self._open(now)
                if wait.connection is None:
                    retry_at = self._reopen_at
                    continue
                self._waiter.add(wait.connection, self, wait)
            queue = None if wait.queue_index is None else session.queues[wait.queue_index]
            wait.deadline = now + _BLOCK_TIMEOUT + session.store.timeout
            exchange = session.exchange_command(session.new_request(1, free=1, woken_by=queue))
            wait.connection.send([self._blocking_command(queue), exchange])
        return retry_at

    def read(self, source: Source) -> ClaimedJobs | None:
        """Read what has arrived. Returns what was claimed, if a fetch has ended."""
        if source is self._subscription:
            self._read_notifications(source)
            return None
        # The connection may have been closed since the waiter found it readable.
        if isinstance(source, Connection) or source not in self._waits or not source.connection:
            return None
        try:
            source.replies += source.connection.read_available()
        except OSError:
            self._reopen_at = time.monotonic() + _FAILED_PAUSE
            self.stop()
            raise BlockingFetchLost from None
        if len(source.replies) != 2:
            return None
        block_reply, exchange_reply = source.replies
        source.replies = []
        source.deadline = None
        if type(block_reply) is ReplyError:
            source.paused_until = time.monotonic() + _REFUSED_PAUSE
        return self._session.claimed_jobs(exchange_reply)

    def take_notifications(self) -> list[bytes]:
        """Return the messages that `read` has received since the last call."""
        messages, self._notifications = self._notifications, []
        return messages

    def check_alive(self) -> None:
        """Raise TimeoutError if a connection is silent. Call it once for each heartbeat."""
        if self._subscription is not None:
            self._missed_pings += 1
        # Deadlines are compared with the previous check. If this process has just been frozen,
        # the replies may have arrived and be unread.
        previous_check, self._checked_at = self._checked_at, time.monotonic()
        is_overdue = any(wait.deadline and wait.deadline < previous_check for wait in self._waits)
        if is_overdue or self._missed_pings > _MAX_MISSED_PINGS:
            raise TimeoutError

    def stop(self) -> None:
        """Close the blocking connections.

        One of them may have just claimed a job, so the worker must register again.
        """
        for wait in self._waits:
            self._close(wait.connection)
        self._waits = self._new_waits()

    def close(self) -> None:
        """Close the blocking connections and the subscription. They can be opened again."""
        self.stop()
        self._close(self._subscription)
        self._subscription = None
        self._missed_pings = 0
        self._may_subscribe = True
        self._reopen_at = 0.0

    def _new_waits(self) -> list[_QueueWait]:
        session = self._session
        if session.isolated:
            return []
        waits = [_QueueWait(index) for index in range(session.watched)]
        if session.watched < len(session.queues):
            waits.append(_QueueWait(None))
        return waits

    def _blocking_command(self, queue: str | None) -> tuple[Any, ...]:
        keys, session = self.keys, self._session
        if queue is None:
            tokens = [keys("wakeup_token", name) for name in session.queues[session.watched :]]
            return ("BRPOP", *tokens, _BLOCK_TIMEOUT)
        source, destination = keys("queue", queue), keys("wakeup_list", queue)
        return ("BLMOVE", source, destination, "RIGHT", "LEFT", _BLOCK_TIMEOUT)

    def _read_notifications(self, subscription: Connection) -> None:
        self._missed_pings = 0
        for reply in subscription.read_available():
            if reply[0] == b"smessage":
                self._notifications.append(reply[2])

    def _open(self, now: float) -> Connection | None:
        """Return None if no connection can be opened. Heartbeats then tell the worker of jobs."""
        if now >= self._reopen_at:
            try:
                return self._session.new_connection()
            except TimeoutError:
                raise
            except (OSError, Refused):
                self._reopen_at = now + _FAILED_PAUSE
        return None

    def _close(self, connection: Connection | None) -> None:
        if connection is not None:
            self._waiter.remove(connection)
            connection.close()
