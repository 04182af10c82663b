"""Notices for a service of `Type=notify`."""

import math
import os
import socket
from contextlib import suppress
from time import monotonic


class Systemd:
    """Does nothing outside systemd. It takes systemd's variables, so that workers do not inherit them."""

    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        os.environ.pop("WATCHDOG_PID", None)
        self._interval = int(watchdog) / 3e6 if watchdog.isdecimal() else math.inf
        self._petted = 0.0
        self._stopping = False

    def notify(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.setblocking(False)
                sock.sendto(
                    state.encode(),
                    "\0" + self._address[1:] if self._address[0] == "@" else self._address,
                )

    def report(self, stopping: bool, live: bool) -> None:
        """Call a few times a second."""
        if stopping and not self._stopping:
            self._stopping = True
            self.notify("STOPPING=1")
        if live and (now := monotonic()) - self._petted >= self._interval:
            self._petted = now
            self.notify("WATCHDOG=1")
