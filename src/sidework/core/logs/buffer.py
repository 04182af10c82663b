"""A bounded buffer between the threads that log and an output that may block."""

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Generic, TypeVar

T = TypeVar("T")

BLOCKED_AFTER = 0.25  # Seconds in one delivery, after which the output is considered blocked.
_BATCH_PAUSE = 0.01  # Seconds between deliveries that nobody waits for, to make them larger.


class LogBuffer(Generic[T]):
    """Holds items, which its thread delivers in order. A subclass says how to deliver them.

    Once the sizes of the waiting items reach `limit`, new items are dropped and counted.
    """

    def __init__(self, thread_name: str, limit: int) -> None:
        self.items: list[T] = []
        self._thread_name = thread_name
        self._limit = limit
        self._size = 0
        self._dropped = 0  # Lines that were dropped and have not been reported yet.
        # Wakes the thread. A caller that waits sends a queue, for a reply after the delivery.
        self._wakeups: SimpleQueue[SimpleQueue[None] | None] = SimpleQueue()
        self._awake = False
        self._closed = False
        self._delivery_lock = threading.RLock()
        self._busy_since: float | None = None

    def start(self) -> None:
        """Start the thread."""
        threading.Thread(target=self._run, name=self._thread_name, daemon=True).start()

    def add(self, item: T, size: int) -> None:
        """Keep an item for the next delivery, or drop it if the buffer is full."""
        if self._size < self._limit:
            self._size += size
            self.items.append(item)
        else:
            self._dropped += self._count_lines(item)

    def flush(self) -> None:
        """Have the items delivered soon, without waiting."""
        if not self._awake:
            self._awake = True
            self._wakeups.put(None)

    def wait(self, timeout: float = BLOCKED_AFTER, blocked_after: float = BLOCKED_AFTER) -> bool:
        """Wait for the items to be delivered, and return whether they were.

        The wait ends early once a single delivery has taken `blocked_after` seconds.
        """
        if self._is_blocked(blocked_after):
            self.flush()
            return False
        deadline = monotonic() + timeout
        delivered: SimpleQueue[None] = SimpleQueue()
        self._wakeups.put(delivered)
        while (time_left := deadline - monotonic()) > 0 and not self._is_blocked(blocked_after):
            with suppress(Empty):
                delivered.get(timeout=min(time_left, BLOCKED_AFTER))
                return True
        return False

    def close(self) -> None:
        """End the thread once it has delivered what is left."""
        self._closed = True
        self._wakeups.put(None)

    def _count_lines(self, item: T) -> int:
        return 1

    def _deliver(self, items: list[T]) -> None:
        raise NotImplementedError

    def _report_dropped(self, count: int) -> None:
        raise NotImplementedError

    def _is_blocked(self, seconds: float) -> bool:
        since = self._busy_since
        return since is not None and monotonic() - since > seconds

    def _run(self) -> None:
        while self.items or not self._closed:
            try:
                self._wait_and_deliver()
            except Exception:  # A job has used up the memory or lowered the recursion limit.
                sleep(_BATCH_PAUSE)

    def _wait_and_deliver(self) -> None:
        try:
            wakeups = [self._wakeups.get(timeout=_BATCH_PAUSE if self._awake else None)]
        except Empty:
            self._awake = False  # Before the check below, so that no flush is missed.
            if not self.items:
                return
            wakeups = []
        while not self._wakeups.empty():
            wakeups.append(self._wakeups.get())
        self._awake = True
        try:
            with self._delivery_lock:
                self._deliver_pending()
        finally:
            for waiter in wakeups:
                if waiter is not None:
                    waiter.put(None)

    def _deliver_pending(self) -> None:
        self._size = 0
        dropped = self._dropped
        items = self.items[:]
        del self.items[: len(items)]  # Other threads may have appended since the copy.
        self._busy_since = monotonic()
        try:
            self._deliver(items)
            if dropped:
                self._report_dropped(dropped)
                self._dropped -= dropped
        finally:
            self._busy_since = None
