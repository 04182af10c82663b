"""A worker's `sys.stdout` and `sys.stderr`, which never block for long, fail or close."""

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from .writers import ByteWriter

_writers: list[ByteWriter] = []


class _Stream(io.RawIOBase):
    """Each write waits until it is done, unless the output is blocked."""

    mode = "wb"

    def __init__(self, writer: ByteWriter, name: str) -> None:
        self._writer, self.name, self._pid = writer, name, os.getpid()

    def write(self, data: Any) -> int:
        data = memoryview(data).tobytes()
        if os.getpid() != self._pid:  # In a forked process, the writer's thread is gone.
            self._writer.write_bytes(data)
        elif data:
            self._writer.add(data, len(data))
            self._writer.wait()
        return len(data)

    @property
    def raw(self) -> "_Stream":
        """It stands in for a buffered stream, which has this attribute."""
        return self

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._writer.fd

    def isatty(self) -> bool:
        return os.isatty(self._writer.fd)

    def close(self) -> None:
        """It stays open, since all jobs and the app's log handlers share it."""


def replace(notice: Callable[[int], str]) -> None:
    """Call it before the app can keep a reference to a stream."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) is None:
            continue
        old.flush()
        writer = ByteWriter(old.fileno(), notice)
        writer.start()
        _writers.append(writer)
        new: Any = io.TextIOWrapper(
            _Stream(writer, old.name),
            encoding=old.encoding,
            errors=old.errors,
            # Unbuffered, `print` writes its newline apart, and a log line could come between.
            line_buffering=old.line_buffering or old.write_through,
        )
        new.mode = "w"
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def drain(timeout: float) -> None:
    """Wait for what has been written to the streams, unless their output is blocked."""
    for writer in _writers:
        writer.wait(timeout / len(_writers))
