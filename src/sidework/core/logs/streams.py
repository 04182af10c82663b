"""Replacements for `sys.stdout` and `sys.stderr` that a job cannot block on, break or close."""

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from .writers import ByteWriter

_writers: list[ByteWriter] = []


class _Stream(io.RawIOBase):
    """A binary stream whose writes finish before they return, unless the output is blocked."""

    mode = "wb"

    def __init__(self, writer: ByteWriter, name: str) -> None:
        self.name = name
        self._writer = writer
        self._pid = os.getpid()

    def write(self, data: Any) -> int:
        data = memoryview(data).tobytes()
        if os.getpid() != self._pid:  # The writer has no thread in a forked process.
            self._writer.write_bytes(data)
        elif data:
            self._writer.add(data, len(data))
            self._writer.write_pending()
        return len(data)

    @property
    def raw(self) -> "_Stream":
        """The stream itself. The buffered stream that it replaces has this attribute."""
        return self

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._writer.fd

    def isatty(self) -> bool:
        return os.isatty(self._writer.fd)

    def close(self) -> None:
        """Do nothing, since all jobs and the app's log handlers share the stream."""


def replace(notice: Callable[[int], str]) -> None:
    """Replace both streams. Call this before the app can keep a reference to either."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if old is None:
            continue
        old.flush()
        writer = ByteWriter(old.fileno(), notice)
        writer.start()
        _writers.append(writer)
        new: Any = io.TextIOWrapper(
            _Stream(writer, old.name),
            encoding=old.encoding,
            errors=old.errors,
            # Fully buffered, a `print` would reach a file late, or never after a crash.
            # Unbuffered, a log line could come between a text and its newline.
            line_buffering=True,
        )
        new.mode = "w"
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def drain(timeout: float) -> None:
    """Wait for the streams' buffers to be written, unless their output is blocked."""
    for writer in _writers:
        writer.wait(timeout / len(_writers))
