"""Moves the supervisor to the background, for `-d`."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ..core.errors import Error
from ..ipc.signals import SIGNALS

_READY = b"\0"


class Daemon:
    """The background process. Creating one forks, and returns only in the new process.

    The foreground process waits for `report`, and then exits or raises Error.
    """

    def __init__(self) -> None:
        read_fd, self._fd = os.pipe()
        sys.stdout.flush()
        if os.fork():
            os.close(self._fd)
            _wait_for_report(read_fd)
        os.close(read_fd)
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(null, fd)
        os.close(null)

    def report(self, failure: str | None = None) -> None:
        """Tell the foreground process how the start went. Only the first call has an effect."""
        if self._fd >= 0:
            with suppress(OSError), open(self._fd, "wb") as pipe:
                pipe.write(_READY if failure is None else failure.encode(errors="replace"))
            self._fd = -1


def _wait_for_report(fd: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    with open(fd, "rb") as pipe:
        report = pipe.read()
    if report == _READY:
        sys.exit(0)
    raise Error(report.decode() or "sidework ended before its workers were ready. See its log.")
