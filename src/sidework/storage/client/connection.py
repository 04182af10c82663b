"""A blocking connection to Redis. hiredis encodes and parses, and every read has a timeout.

redis-py is not used. Importing it costs each process about 20 MB and 0.2 s, and what it adds to
hiredis (retries, pools, reply parsing) would all be turned off here.
"""

import os
import select
import socket
import weakref
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
from hiredis import ProtocolError, Reader, ReplyError, pack_command

from ..plans import Command
from .errors import RECONNECT_REPLIES, Refused, checked
from .url import Address, Node

PENDING: Any = object()  # Stands for a reply that is not complete yet.
MAX_IDLE = 32  # Connections to one node that a driver keeps for later calls.
_LARGEST_READ = 1 << 19
_LARGE_PART = 1 << 18  # A larger part of a command is written separately, to avoid a copy.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class WrongServer(Refused, ConnectionError):
    """An error reply that means the client must reconnect, such as READONLY after a failover."""


def new_reader() -> Reader:
    """Return a parser for replies."""
    reader = Reader(notEnoughData=PENDING)
    reader.setmaxbuf(1 << 22)  # Otherwise every large reply would allocate fresh pages.
    return reader


def next_reply(reader: Reader) -> Any:
    """Return the next complete reply in `reader`, or `PENDING`."""
    try:
        reply = reader.gets()
    except ProtocolError:
        raise ConnectionError("what answers there is not Redis") from None
    if type(reply) is ReplyError and str(reply).startswith(RECONNECT_REPLIES):
        raise WrongServer(str(reply))
    return reply


def pack(words: tuple[Any, ...]) -> bytes:
    """Encode one command.

    hiredis is given only bytes: it crashes if a signal handler raises while it converts a number.
    """
    # The common types are tested inline, since this runs for every word of every command.
    encoded = [
        w if type(w) is bytes else b"%d" % w if type(w) is int else _to_bytes(w) for w in words
    ]
    return pack_command(tuple(encoded))  # type: ignore[arg-type, no-any-return]


def pack_with_numbers(words: tuple[Any, ...], numbers: list[int]) -> bytes:
    """Encode a command that ends in many positive numbers, as `pack` would but faster."""
    width = len(str(max(numbers, default=0)))
    text = msgspec.json.encode(numbers)[1:-1]
    if len(text) != (width + 1) * len(numbers) - 1:
        return pack((*words, *numbers))  # They differ in length, or there are none.
    packed_words = pack(words).partition(b"\r\n")[2]
    length = b"$%d\r\n" % width
    packed_numbers = length + text.replace(b",", b"\r\n" + length)
    return b"*%d\r\n%b%b\r\n" % (len(words) + len(numbers), packed_words, packed_numbers)


def _to_bytes(word: Any) -> bytes:
    if isinstance(word, str):
        return word.encode()
    if isinstance(word, float):
        return float.__repr__(word).encode()
    return bytes(memoryview(word))


def pack_all(command: Command) -> list[bytes]:
    """Encode a command and those sent with it, as the buffers to write in order."""
    parts = []
    for words in (*command.before, command.words, *command.then):
        if words[0] != b"LPUSH":
            parts.append(pack(words))
            continue
        parts.append(b"*%d\r\n" % len(words))  # hiredis would copy each payload three times.
        for word in words:
            parts += (b"$%d\r\n" % len(word), word, b"\r\n")
    if max(map(len, parts)) <= _LARGE_PART:
        return [b"".join(parts)]
    return [b"".join(group) for _, group in groupby(parts, lambda part: len(part) > _LARGE_PART)]


def timeout_for(node: Node, timeout: float) -> float:
    """Return the timeout for a node. It is short for a Sentinel, as there are others to ask."""
    return min(timeout, 0.5) if node.sentinel else timeout


def keep_alive(sock: Any) -> None:
    """Make a socket send small writes at once, and stay open through firewalls when idle."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _KEEPALIVE.keys() & dir(socket):
        sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])


class Connection:
    """A blocking connection to one node.

    Its methods raise `OSError` or `Refused`, after which it must be closed.
    """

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
                checked(self.call(words))
        except BaseException:
            self.close()
            raise

    def call(self, words: tuple[Any, ...]) -> Any:
        """Send a command and wait for its reply."""
        self._write(pack(words))
        return self.receive()

    def execute(self, command: Command) -> Any:
        """Send a command and return its reply, or a list of replies if it has others with it."""
        if not (command.blocks or command.before or command.then):
            self._write(pack(command.words))
            self._read()
            return self.receive()
        for piece in pack_all(command):
            self._write(piece)
        if command.blocks:
            self._socket.settimeout(self._timeout + command.blocks)
        replies = [self.receive() for _ in range(len(command.before) + 1 + len(command.then))]
        if command.blocks:
            self._socket.settimeout(self._timeout)
        return replies if len(replies) > 1 else replies[0]

    def is_dropped(self) -> bool:
        """Return whether the server has closed this idle connection.

        Checking first avoids a failed write, of which nobody could tell whether it ran.
        """
        if self.fileno() < 0:
            return True
        if not hasattr(select, "poll"):
            return False
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def send(self, commands: Iterable[tuple[Any, ...]]) -> None:
        """Send commands in one write."""
        self._write(b"".join(map(pack, commands)))

    def send_with_numbers(self, words: tuple[Any, ...], numbers: list[int]) -> None:
        """Send one command that ends in many positive numbers, without waiting for its reply."""
        self._write(pack_with_numbers(words, numbers))

    def receive(self) -> Any:
        """Wait for the next reply."""
        while (reply := next_reply(self._reader)) is PENDING:
            self._read()
        return reply

    def read_available(self) -> list[Any]:
        """Return the complete replies that have arrived. Call it when the socket is readable."""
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
        size = self._socket.recv_into(self._buffer)
        if not size:
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
        if size == len(self._buffer) < _LARGEST_READ:
            self._buffer = bytearray(2 * size)

    def _write(self, data: bytes) -> None:
        # With sendall, the timeout would cover the whole write, which a slow link could exceed.
        sent = self._socket.send(data)
        while sent < len(data):
            sent += self._socket.send(memoryview(data)[sent:])


_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _close_all() -> None:
    """Close all connections in a forked child.

    It must not use its parent's connections, or keep them open after the parent has died.
    """
    for connection in list(_open):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
