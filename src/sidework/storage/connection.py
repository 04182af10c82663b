"""One blocking connection. hiredis speaks the protocol; every read has a deadline.

redis-py is not used: importing it costs each process about 20 MB and 0.2 s, and what it adds to hiredis
(retries, pools, reply parsing) would all be turned off here.
"""

import os
import socket
import weakref
from collections.abc import Iterable
from typing import Any

from hiredis import ProtocolError, Reader, ReplyError, pack_command

from .address import Address
from .faults import STALE
from .plans import Refused, checked

PENDING: Any = object()  # In place of a reply that has not arrived whole.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Stale(Refused, ConnectionError):
    """An error reply after which the connection is of no more use."""


def new_reader() -> Reader:
    return Reader(notEnoughData=PENDING)


def next_reply(reader: Reader) -> Any:
    """The next reply that `reader` holds, or PENDING."""
    try:
        reply = reader.gets()
    except ProtocolError:
        raise ConnectionError("what answers there is not Redis") from None
    if type(reply) is ReplyError and str(reply).startswith(STALE):
        raise Stale(str(reply))
    return reply


def keep_alive(sock: Any) -> None:
    """Send small writes at once, and keep an idle link open through firewalls."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _KEEPALIVE.keys() & dir(socket):
        sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])


class Connection:
    """Raises OSError or Refused. After either, close it."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._reader, self._timeout = new_reader(), timeout
        if address.path:
            self._socket = socket.socket(socket.AF_UNIX)
        else:
            self._socket = socket.create_connection((address.host, address.port), timeout)
        _open.add(self)
        try:
            if address.path:
                self._socket.settimeout(timeout)
                self._socket.connect(address.path)
            else:
                keep_alive(self._socket)
            if address.tls:
                self._socket = address.tls_context.wrap_socket(self._socket, server_hostname=address.host)
            for words in address.greeting():
                checked(self.ask(words))
        except BaseException:
            self.close()
            raise

    def ask(self, words: tuple[Any, ...], blocks: float = 0.0) -> Any:
        """Send a command and wait for its reply."""
        self._write(pack_command(words))
        if not blocks:
            return self.receive()
        self._socket.settimeout(self._timeout + blocks)
        reply = self.receive()
        self._socket.settimeout(self._timeout)
        return reply

    def send(self, commands: Iterable[tuple[Any, ...]]) -> None:
        """Send commands in one write."""
        self._write(b"".join(map(pack_command, commands)))

    def receive(self) -> Any:
        """Wait for the next reply."""
        while (reply := next_reply(self._reader)) is PENDING:
            self._read()
        return reply

    def arrived(self) -> list[Any]:
        """The replies that have come whole. Call it when the socket is readable."""
        self._socket.setblocking(False)
        try:
            self._read()
        except OSError as error:
            # TLS has messages of its own, which make a socket readable and carry nothing for us.
            if type(error).__name__ not in ("SSLWantReadError", "BlockingIOError"):
                raise
        self._socket.settimeout(self._timeout)
        return list(iter(lambda: next_reply(self._reader), PENDING))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self.close()

    def _read(self) -> None:
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(data)

    def _write(self, data: bytes) -> None:
        # Unlike with sendall, the deadline is on progress, so a large write can cross a slow link.
        sent = self._socket.send(data)
        while sent < len(data):
            sent += self._socket.send(memoryview(data)[sent:])


_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _close_all() -> None:
    """A forked child must neither use its parent's connections nor keep them open after the parent's death."""
    for connection in list(_open):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
