"""One blocking connection. hiredis speaks the protocol; every read has a deadline.

redis-py is not used: importing it costs each process about 20 MB and 0.2 s, and what it adds to hiredis
(retries, pools, reply parsing) would all be turned off here.
"""

import os
import select
import socket
import weakref
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

from hiredis import ProtocolError, Reader, ReplyError, pack_command

from ..plans import Command
from .errors import RECONNECT_REPLIES, Refused, checked
from .url import Address, Node

PENDING: Any = object()  # In place of a reply that has not arrived whole.
MAX_IDLE = 32  # Connections to one node that a driver keeps for later calls.
_LARGEST_READ = 1 << 19
_WORTH_A_WRITE = 1 << 18
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Stale(Refused, ConnectionError):
    """An error reply after which the connection is of no more use."""


def new_reader() -> Reader:
    reader = Reader(notEnoughData=PENDING)
    reader.setmaxbuf(1 << 22)  # Or it would ask the system for fresh pages for every large reply.
    return reader


def next_reply(reader: Reader) -> Any:
    """The next reply that `reader` holds, or PENDING."""
    try:
        reply = reader.gets()
    except ProtocolError:
        raise ConnectionError("what answers there is not Redis") from None
    if type(reply) is ReplyError and str(reply).startswith(RECONNECT_REPLIES):
        raise Stale(str(reply))
    return reply


def pack(words: tuple[Any, ...]) -> bytes:
    """One command, as it is sent.

    hiredis is given only bytes: it crashes if a signal handler raises while it converts a number.
    """
    encoded = [w if type(w) is bytes else b"%d" % w if type(w) is int else _bytes(w) for w in words]
    return pack_command(tuple(encoded))  # type: ignore[arg-type, no-any-return]


def _bytes(word: Any) -> bytes:
    if isinstance(word, str):
        return word.encode()
    if isinstance(word, float):
        return float.__repr__(word).encode()
    return bytes(memoryview(word))


def pieces(command: Command) -> list[bytes]:
    """What to write."""
    parts = []
    for words in (*command.before, command.words, *command.then):
        if words[0] != b"LPUSH":
            parts.append(pack(words))
            continue
        parts.append(b"*%d\r\n" % len(words))  # hiredis would copy each payload three times.
        for word in words:
            parts += (b"$%d\r\n" % len(word), word, b"\r\n")
    if max(map(len, parts)) <= _WORTH_A_WRITE:
        return [b"".join(parts)]
    return [b"".join(group) for _, group in groupby(parts, lambda part: len(part) > _WORTH_A_WRITE)]


def timeout_for(node: Node, timeout: float) -> float:
    """Sentinels answer at once, and there are others to ask."""
    return min(timeout, 0.5) if node.sentinel else timeout


def keep_alive(sock: Any) -> None:
    """Send small writes at once, and keep an idle link open through firewalls."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _KEEPALIVE.keys() & dir(socket):
        sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])


class Connection:
    """Raises OSError or Refused. After either, close it."""

    def __init__(self, address: Address, timeout: float, node: Node) -> None:
        timeout = timeout_for(node, timeout)
        self._reader, self._timeout = new_reader(), timeout
        self._buffer = bytearray(1 << 14)
        tls = address.tls_context if address.tls else None
        if address.path:
            self._socket = socket.socket(socket.AF_UNIX)
        else:
            self._socket = socket.create_connection((node.host, node.port), timeout)
        _open.add(self)
        try:
            if address.path:
                self._socket.settimeout(timeout)
                self._socket.connect(address.path)
            else:
                keep_alive(self._socket)
            if tls:
                self._socket = tls.wrap_socket(self._socket, server_hostname=node.host)
            for words in address.handshake(node):
                checked(self.ask(words))
        except BaseException:
            self.close()
            raise

    def ask(self, words: tuple[Any, ...]) -> Any:
        """Send a command and wait for its reply."""
        self._write(pack(words))
        return self.receive()

    def execute(self, command: Command) -> Any:
        """Its reply; or if other commands travel with it, a list of them all."""
        if not (command.blocks or command.before or command.then):
            self._write(pack(command.words))
            self._read()
            return self.receive()
        for piece in pieces(command):
            self._write(piece)
        if command.blocks:
            self._socket.settimeout(self._timeout + command.blocks)
        replies = [self.receive() for _ in range(len(command.before) + 1 + len(command.then))]
        if command.blocks:
            self._socket.settimeout(self._timeout)
        return replies if len(replies) > 1 else replies[0]

    def is_dropped(self) -> bool:
        """Whether an idle connection has been closed by the server. If so, nothing need be sent in doubt."""
        if self.fileno() < 0 or not hasattr(select, "poll"):
            return self.fileno() < 0
        (poll := select.poll()).register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def send(self, commands: Iterable[tuple[Any, ...]]) -> None:
        """Send commands in one write."""
        self._write(b"".join(map(pack, commands)))

    def receive(self) -> Any:
        """Wait for the next reply."""
        while (reply := next_reply(self._reader)) is PENDING:
            self._read()
        return reply

    def arrived(self) -> list[Any]:
        """The replies that have come whole. Call it when the socket is readable."""
        if type(self._socket) is socket.socket:
            self._read()
        else:
            import ssl

            # TLS has messages of its own, which make a socket readable and carry nothing for us.
            self._socket.setblocking(False)
            with suppress(ssl.SSLWantReadError):
                self._read()
            self._socket.settimeout(self._timeout)
        replies = []
        while (reply := next_reply(self._reader)) is not PENDING:
            replies.append(reply)
        return replies

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self.close()

    def _read(self) -> None:
        if not (size := self._socket.recv_into(self._buffer)):
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
        if size == len(self._buffer) < _LARGEST_READ:
            self._buffer = bytearray(2 * size)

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
