"""The connection between a supervisor and one of its workers: lines of JSON over a socket."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from ..core.settings import Settings
from .commands import WorkerCommand
from .messages import Report, encode

Incoming = TypeVar("Incoming")


class LaunchConfig(msgspec.Struct, frozen=True):
    """Everything that a worker process is started with."""

    app: str  # As MODULE:APP.
    settings: Settings
    log_level: str | None = None
    log_format: str = "text"
    logfile: str | None = None
    max_memory: int | None = None  # In MB.
    # Whether to wait for Redis without a time limit, because the URL has worked before.
    wait_for_redis: bool = msgspec.field(default=False, name="patient")


class Channel(Generic[Incoming]):
    """One end of the connection. `decode` turns a line from the other end into a message."""

    def __init__(self, sock: socket.socket, decode: Callable[[bytes], Incoming]) -> None:
        self.socket = sock
        self._decode = decode
        self._partial_line = b""

    def send(self, message: WorkerCommand | Report) -> None:
        """Send a message. If the other end has gone, nothing happens."""
        with suppress(OSError):
            self.socket.sendall(encode(message) + b"\n")

    def receive(self) -> list[Incoming] | None:
        """Read once, and return the complete messages, or None if the other end has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            return None
        if not data:
            return None
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        return [self._decode(line) for line in lines]
