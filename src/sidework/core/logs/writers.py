"""Buffers that write to a file descriptor: one for log lines, and one for raw bytes."""

import errno
import os
import select
import stat
from collections.abc import Callable
from time import monotonic

from .buffer import BLOCKED_AFTER, LogBuffer, T

_BUFFER_SIZE = 4 << 20
_NEWLINE = ord("\n")
_NO_WAIT = getattr(os, "RWF_NOWAIT", 0)  # Linux's flag for one write that must not block.


class _Writer(LogBuffer[T]):
    """Writes to `fd`. `notice` returns the line that says how many lines were dropped."""

    def __init__(self, thread_name: str, fd: int, notice: Callable[[int], str]) -> None:
        super().__init__(thread_name, limit=_BUFFER_SIZE)
        self.fd = fd
        self._notice = notice
        mode = os.fstat(fd).st_mode
        self._is_pipe = stat.S_ISFIFO(mode)
        self._is_file = stat.S_ISREG(mode)
        self._can_write_directly = self._is_file or bool(_NO_WAIT)
        self._mid_line = False  # Whether the last byte that was written is not a newline.

    def write_pending(self) -> None:
        """Have the items written before returning, unless the output is blocked.

        Waking the writer's thread costs more than the write. So the caller writes for itself
        where no reader can hold it up: to a regular file, or to a pipe or socket that has room.
        """
        if not self._can_write_directly or self._dropped or self._is_blocked(BLOCKED_AFTER):
            self.wait()
            return
        # A job's timeout can be raised as any call returns, so the lock is taken inside `try`.
        try:
            written = self._delivery_lock.acquire(timeout=BLOCKED_AFTER) and self._write_directly()
        finally:
            try:  # noqa: SIM105 (`suppress` would be one more call before the release)
                self._delivery_lock.release()
            except RuntimeError:  # It was not acquired.
                pass
        if not written:
            self.wait()

    def write_bytes(self, content: bytes) -> bytes:
        """Write on the calling thread, which may block. Returns what could not be written."""
        view = memoryview(content)
        start = 0
        while start < len(content):
            try:
                start += os.write(self.fd, view[start : self._end_of_write(content, start)])
            except BlockingIOError:  # Another user of the pipe has made it non-blocking.
                select.select([], [self.fd], [])
            except OSError:  # A closed pipe or a full disk.
                break
            else:
                self._mid_line = content[start - 1] != _NEWLINE
        return content[start:]

    def _encode(self, items: list[T]) -> bytes:
        raise NotImplementedError

    def _write_directly(self) -> bool:
        """Try to write the items in one call. Returns False if they are left for the thread."""
        items = self.items[:]
        if not items:
            return True  # Another thread has written them with its own.
        content = self._encode(items)
        count, size = len(items), len(content)
        if not self._is_file and size > select.PIPE_BUF:
            return False  # It might be written in part.

        written = size  # Stays if a job's timeout is raised as the write returns.
        self._busy_since = monotonic()
        try:
            if self._is_file:
                written = os.write(self.fd, content)
            else:
                written = os.pwritev(self.fd, [content], -1, _NO_WAIT)
        except OSError as error:
            written = 0
            if error.errno in (errno.EOPNOTSUPP, errno.ENOSYS):  # A terminal, or an old kernel.
                self._can_write_directly = False
        finally:
            self._busy_since = None
            if written:
                self._mid_line = content[written - 1] != _NEWLINE
            if written == size:
                del self.items[:count]
                self._size = 0
        return written == size

    def _end_of_write(self, content: bytes, start: int) -> int:
        """Return the index in `content` at which the next write should end.

        A pipe may mix a write of more than PIPE_BUF bytes with those of other processes. So it
        gets a few whole lines at a time, unless the buffer is filling up at that rate.
        """
        if not self._is_pipe or self._size > self._limit // 4:
            return len(content)
        limit = start + select.PIPE_BUF
        if len(content) <= limit:
            return len(content)
        newline = content.rfind(b"\n", start, limit)
        if newline < 0:
            newline = content.find(b"\n", limit)
        return newline + 1 if newline >= 0 else len(content)


class LineWriter(_Writer[str]):
    """Writes whole lines of text, which are given without their newlines."""

    def __init__(self, fd: int, encoding: str, notice: Callable[[int], str]) -> None:
        super().__init__("sidework-log-writer", fd, notice)
        self._encoding = encoding

    def write_now(self, lines: list[str]) -> int:
        """Write on the calling thread, which may block. Returns how many lines were lost."""
        unwritten = self.write_bytes(self._encode(lines))
        return min(unwritten.count(b"\n"), len(lines))

    def _encode(self, items: list[str]) -> bytes:
        text = "\n".join(items) + "\n"
        if self._mid_line:
            text = "\n" + text
        return text.encode(self._encoding, "backslashreplace")

    def _deliver(self, items: list[str]) -> None:
        if not items:
            return
        lost = len(items)  # All of them, if the write raises.
        try:
            lost = self.write_now(items)
        finally:
            self._dropped += lost

    def _report_dropped(self, count: int) -> None:
        if self.write_now([self._notice(count)]):
            self._dropped += count  # The notice was lost too, so they are still to be reported.


class ByteWriter(_Writer[bytes]):
    """Writes chunks of bytes, each of which may be several lines or part of one."""

    def __init__(self, fd: int, notice: Callable[[int], str]) -> None:
        super().__init__("sidework-stream-writer", fd, notice)

    def _encode(self, items: list[bytes]) -> bytes:
        return b"".join(items)

    def _count_lines(self, item: bytes) -> int:
        return item.count(b"\n")

    def _deliver(self, items: list[bytes]) -> None:
        lost = self._count_lines(self.write_bytes(self._encode(items)))
        self._dropped += lost

    def _report_dropped(self, count: int) -> None:
        line = self._notice(count) + "\n"
        if self._mid_line:
            line = "\n" + line
        if self.write_bytes(line.encode()):
            self._dropped += count  # The notice was lost too, so they are still to be reported.
