"""Bounded buffers between the threads that log and an output that may block."""

import os
import select
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Generic, TypeVar

T = TypeVar("T")

_BLOCKED_AFTER = 0.25  # Seconds in one delivery, after which nobody waits for the output.
_BATCH_PAUSE = 0.01  # Between deliveries that nobody waits for, so that each carries many items.


class LogBuffer(Generic[T]):
    """Items that a thread delivers in order. Those that do not fit in `limit` are counted."""

    def __init__(self, name: str, limit: int) -> None:
        self.items: list[T] = []
        self._name, self._limit = name, limit
        self._size = self._dropped = 0
        # The thread is woken by None, or by the inbox of a caller that waits for the delivery.
        self._wakeups: SimpleQueue[SimpleQueue[None] | None] = SimpleQueue()
        self._awake = self._closed = False
        self._busy_since: float | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def add(self, item: T, size: int) -> None:
        """Keep an item for the next delivery."""
        if self._size < self._limit:
            self._size += size
            self.items.append(item)
        else:
            self._dropped += self._count(item)

    def flush(self) -> None:
        """Have the items delivered soon."""
        if not self._awake:
            self._awake = True
            self._wakeups.put(None)

    def wait(self, timeout: float = _BLOCKED_AFTER, blocked_after: float = _BLOCKED_AFTER) -> bool:
        """Wait for the items to be delivered, unless the output blocks. Returns whether they were."""
        if self._is_blocked(blocked_after):
            self.flush()
            return False
        deadline = monotonic() + timeout
        delivered: SimpleQueue[None] = SimpleQueue()
        self._wakeups.put(delivered)
        while (left := deadline - monotonic()) > 0 and not self._is_blocked(blocked_after):
            with suppress(Empty):
                delivered.get(timeout=min(left, _BLOCKED_AFTER))
                return True
        return False

    def close(self) -> None:
        """End the thread once it has delivered what is left."""
        self._closed = True
        self._wakeups.put(SimpleQueue())

    def _count(self, item: T) -> int:
        """How many lines are lost with an item."""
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
                self._serve()
            except Exception:  # A job has used up the memory or lowered the recursion limit.
                sleep(_BATCH_PAUSE)

    def _serve(self) -> None:
        try:
            wakeups = [self._wakeups.get(timeout=_BATCH_PAUSE if self._awake else None)]
        except Empty:
            self._awake = False  # Before the check, so that no flush is missed.
            if not self.items:
                return
            wakeups = []
        while not self._wakeups.empty():
            wakeups.append(self._wakeups.get())
        self._awake, self._size, self._busy_since = True, 0, monotonic()
        items, dropped = self.items[:], self._dropped
        del self.items[: len(items)]
        try:
            self._deliver(items)
            if dropped:
                self._report_dropped(dropped)
                self._dropped -= dropped
        finally:
            self._busy_since = None
            for inbox in wakeups:
                if inbox is not None:
                    inbox.put(None)


class _Writer(LogBuffer[T]):
    """Writes to a descriptor. `notice` returns the line that says how many lines were dropped."""

    def __init__(self, name: str, fd: int, notice: Callable[[int], str]) -> None:
        super().__init__(name, limit=4 << 20)
        self.fd, self._notice = fd, notice
        self._is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)
        self._mid_line = False  # The last byte that was written does not end a line.

    def write_bytes(self, content: bytes) -> bytes:
        """Write on the calling thread. Returns what could not be written."""
        data, start = memoryview(content), 0
        while start < len(content):
            try:
                start += os.write(self.fd, data[start : self._end_of_write(content, start)])
            except BlockingIOError:  # Another user of the pipe has made it non-blocking.
                select.select([], [self.fd], [])
            except OSError:  # A closed pipe or a full disk.
                break
            else:
                self._mid_line = content[start - 1] != ord("\n")
        return content[start:]

    def _end_of_write(self, content: bytes, start: int) -> int:
        """A pipe may mix a write of over PIPE_BUF bytes with those of other processes.

        So it gets a few whole lines at a time, unless that pace would soon cost lines.
        """
        if not self._is_pipe or self._size > self._limit // 4:
            return len(content)
        limit = start + select.PIPE_BUF
        if len(content) <= limit:
            return len(content)
        newline = content.rfind(b"\n", start, limit)
        return (newline if newline >= 0 else content.find(b"\n", limit)) + 1 or len(content)


class LineWriter(_Writer[str]):
    """Writes whole lines of text."""

    def __init__(self, fd: int, encoding: str, notice: Callable[[int], str]) -> None:
        super().__init__("sidework-log-writer", fd, notice)
        self._encoding = encoding

    def write_now(self, lines: list[str]) -> int:
        """Write on the calling thread. Returns how many lines could not be written."""
        text = "\n" * self._mid_line + "\n".join([*lines, ""])
        rest = self.write_bytes(text.encode(self._encoding, "backslashreplace"))
        return min(rest.count(b"\n"), len(lines))

    def _deliver(self, items: list[str]) -> None:
        lost = len(items)
        try:
            lost = self.write_now(items) if items else 0
        finally:
            self._dropped += lost

    def _report_dropped(self, count: int) -> None:
        if self.write_now([self._notice(count)]):
            self._dropped += count  # They are still to be reported.


class ByteWriter(_Writer[bytes]):
    """Writes bytes as they come, which may be several lines or part of one."""

    def __init__(self, fd: int, notice: Callable[[int], str]) -> None:
        super().__init__("sidework-stream-writer", fd, notice)

    def _count(self, item: bytes) -> int:
        return item.count(b"\n")

    def _deliver(self, items: list[bytes]) -> None:
        lost = self._count(self.write_bytes(b"".join(items)))
        self._dropped += lost

    def _report_dropped(self, count: int) -> None:
        if self.write_bytes(b"\n" * self._mid_line + f"{self._notice(count)}\n".encode()):
            self._dropped += count  # They are still to be reported.


class HandlerCalls(LogBuffer[Callable[[], object]]):
    """Makes the calls that pass records to an app's handlers. `notice` logs how many were dropped."""

    def __init__(self, notice: Callable[[int], None]) -> None:
        super().__init__("sidework-log-handlers", limit=10_000)
        self._notice = notice
        self.undelivered = 0  # Of the batch that is being delivered.

    def _deliver(self, items: list[Callable[[], object]]) -> None:
        self.undelivered = len(items)
        for call in items:
            self._busy_since = monotonic()
            with suppress(BaseException):  # A handler that raises must not end the thread.
                call()
            self.undelivered -= 1

    def _report_dropped(self, count: int) -> None:
        with suppress(BaseException):
            self._notice(count)
