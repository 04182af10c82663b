"""`-d`: go on in the background, once the caller knows how the start went."""

import os
import signal
import sys
from contextlib import suppress

from ..core.errors import Error
from ..ipc.signals import SIGNALS

_READY = b"\0"


class Daemon:
    """Making one forks. Only the daemon returns: the caller waits for its word, and exits or raises."""

    def __init__(self) -> None:
        word, self._fd = os.pipe()
        sys.stdout.flush()
        if os.fork():
            os.close(self._fd)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            with open(word, "rb") as pipe:
                said = pipe.read()
            if said == _READY:
                sys.exit(0)
            raise Error(
                said.decode() or "sidework ended before its workers were ready. See its log."
            )
        os.close(word)
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(null, fd)
        os.close(null)

    def report(self, failure: str | None = None) -> None:
        """Let the caller go. Only the first report counts."""
        if self._fd >= 0:
            with suppress(OSError), open(self._fd, "wb") as pipe:
                pipe.write(_READY if failure is None else failure.encode(errors="replace"))
            self._fd = -1
