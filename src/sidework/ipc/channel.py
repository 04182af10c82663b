"""How a supervisor and its worker talk: lines of JSON over a socket, and what the first of them says."""

import socket
from contextlib import suppress
from typing import Any

import msgspec

from ..core.settings import Settings


class LaunchConfig(msgspec.Struct, frozen=True):
    """All that a worker process is started with."""

    app: str
    settings: Settings
    log_level: str | None = None
    log_format: str = "text"
    logfile: str | None = None
    max_memory: int | None = None  # MB.
    wait_for_redis: bool = msgspec.field(default=False, name="patient")

    @property
    def patient(self) -> bool:
        return self.wait_for_redis


class Channel:
    """A message is a word with any JSON values. Sending to a peer that has gone does nothing."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._buffer = b""

    def send(self, *message: Any) -> None:
        with suppress(OSError):
            self.socket.sendall(msgspec.json.encode(message) + b"\n")

    def receive(self) -> list[list[Any]] | None:
        """The messages that one read completes, or None if the peer has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            return None
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        return [msgspec.json.decode(line) for line in lines] if data else None


Launch = LaunchConfig
