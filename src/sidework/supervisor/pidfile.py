"""The pidfile, which tells a deploy script which process to signal."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..core.errors import Error


@contextmanager
def pidfile(path: str) -> Iterator[None]:
    """Keep this process's pid in a locked file. Raises Error if another process has the lock.

    The lock tells a live pidfile from a stale one. The pid cannot, since pids are reused.
    """
    path = os.path.abspath(path)
    fd = _lock(path)
    try:
        os.ftruncate(fd, 0)
        os.write(fd, b"%d\n" % os.getpid())
        yield
    finally:
        with suppress(OSError):
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                os.unlink(path)
        os.close(fd)


def _lock(path: str) -> int:
    while True:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        except OSError as error:
            raise Error(
                f"The pidfile {path} cannot be written: {error.strerror}. Choose another path."
            ) from None
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = os.read(fd, 32).decode(errors="replace").strip()
            os.close(fd)
            raise Error(
                f"sidework is already running as pid {pid}. "
                f"Stop it, or use another pidfile than {path}."
            ) from None
        if os.fstat(fd).st_nlink:  # Otherwise its last owner has just removed it.
            return fd
        os.close(fd)
