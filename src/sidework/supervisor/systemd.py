"""Notifies systemd, for a service of `Type=notify`."""

import math
import os
import socket
from contextlib import suppress
from time import monotonic


class Systemd:
    """The connection to systemd, which does nothing if the process is not such a service.

    It removes systemd's variables from the environment, so that workers do not inherit them.
    """

    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):  # An abstract socket.
            self._address = "\0" + self._address[1:]
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        os.environ.pop("WATCHDOG_PID", None)
        # Three pings in each watchdog period.
        self._ping_interval = int(watchdog) / 1e6 / 3 if watchdog.isdecimal() else math.inf
        self._last_ping_at = 0.0
        self._stopping = False

    def notify(self, state: str) -> None:
        """Send a notification, such as READY=1."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.setblocking(False)
                sock.sendto(state.encode(), self._address)

    def report(self, stopping: bool, live: bool) -> None:
        """Report the pool's state, and ping the watchdog. Call this a few times a second."""
        if stopping and not self._stopping:
            self._stopping = True
            self.notify("STOPPING=1")
        now = monotonic()
        if live and now - self._last_ping_at >= self._ping_interval:
            self._last_ping_at = now
            self.notify("WATCHDOG=1")
