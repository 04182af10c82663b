"""A host's standard output: a pipe whose reader can be made to stop reading."""

import os
import select
import threading
from contextlib import contextmanager, suppress


class LogPipe:
    """Copies what is written to the named pipe at `path` into a file beside it."""

    def __init__(self, path):
        self.path, self._file = path, path.with_suffix(".log")
        os.mkfifo(path)
        self._file.touch()
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._reading, self._closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._closed = True
        self._thread.join()
        os.close(self._descriptor)

    def text(self, start=0):
        """What has been read, from that byte on."""
        with self._file.open("rb") as file:
            file.seek(start)
            return file.read().decode(errors="replace")

    def size(self):
        return self._file.stat().st_size

    @contextmanager
    def blocked(self):
        """Within the block the pipe is full, so every write to it waits."""
        with self._reading:
            for size in (4096, 1):
                with suppress(BlockingIOError):
                    while True:
                        os.write(self._descriptor, b"\0" * size)
            yield

    def _copy(self):
        with self._file.open("ab", buffering=0) as file:
            while not self._closed:
                select.select([self._descriptor], [], [], 0.1)
                with self._reading, suppress(BlockingIOError):
                    file.write(os.read(self._descriptor, 1 << 16).replace(b"\0", b""))
