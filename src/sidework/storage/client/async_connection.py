"""A connection to Redis on an event loop."""

import asyncio
import contextvars
import errno
import socket
from contextlib import suppress
from ssl import SSLContext, SSLError
from typing import Any

from ...core.threads import ThreadPool
from ..plans import Command
from .connection import PENDING, new_reader, next_reply, pack, pack_all
from .url import Node

_RESOLVER = ThreadPool("sidework-dns", 4)


class AsyncConnection(asyncio.Protocol):
    """A connection to one node, which runs one command at a time."""

    def __init__(self) -> None:
        self._reader = new_reader()
        self._reply: asyncio.Future[Any] | None = None
        self._replies: list[Any] = []
        self._reply_count = 0
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._timeout = self._progress_at = 0.0
        self._unsent_bytes = 0

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._progress_at = self._loop.time()
        self._reader.feed(data)
        try:
            while (reply := next_reply(self._reader)) is not PENDING:
                self._replies.append(reply)
        except OSError as error:
            self._fail(error)
        else:
            future = self._reply
            if len(self._replies) >= self._reply_count and future is not None and not future.done():
                future.set_result(self._replies if self._reply_count > 1 else self._replies[0])

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not isinstance(error, OSError):
            error = ConnectionResetError("the server closed the connection")
        self._fail(error)

    def execute(self, command: Command, timeout: float) -> asyncio.Future[Any]:
        """Send a command, and return a future for its reply, as `Connection.execute` has it."""
        if self.transport.is_closing():
            raise ConnectionResetError("the server closed the connection")
        self._reply = self._loop.create_future()
        self._replies, self._reply_count = [], len(command.before) + 1 + len(command.then)
        for piece in pack_all(command) if self._reply_count > 1 else [pack(command.words)]:
            self.transport.write(piece)
        # Setting a timer costs more than the rest of the call, so one that fires in time is kept.
        if self._timer is None or timeout + command.blocks < self._timeout:
            self._set_timer(timeout + command.blocks)
        self._timeout, self._progress_at = timeout + command.blocks, self._loop.time()
        self._unsent_bytes = self.transport.get_write_buffer_size()
        return self._reply

    def _set_timer(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(
            seconds, self._check_timeout, context=contextvars.Context()
        )

    def _check_timeout(self) -> None:
        """Fail the command once its timeout has passed without progress in either direction."""
        self._timer, now = None, self._loop.time()
        if self._reply is None or self._reply.done():
            return
        if (unsent := self.transport.get_write_buffer_size()) < self._unsent_bytes:
            self._unsent_bytes, self._progress_at = unsent, now
        left = self._progress_at + self._timeout - now
        if left > 0.001:
            self._set_timer(left)
        else:
            self._fail(TimeoutError())

    def _fail(self, error: OSError) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(error)


async def connect_tcp(node: Node, tls: SSLContext | None) -> tuple[Any, AsyncConnection]:
    """Connect to the first of the node's addresses that accepts, and return the transport too."""
    loop, name = asyncio.get_running_loop(), node.host if tls else None
    failure = OSError(f"{node.host} has no address")
    for *_, address in await _resolve(node):
        host = socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
        try:
            return await loop.create_connection(
                AsyncConnection, host, node.port, ssl=tls, server_hostname=name
            )
        except SSLError:  # The server is there, so its other addresses would do no better.
            raise
        except OSError as error:
            failure = error
    raise failure


async def _resolve(node: Node) -> list[Any]:
    """Return the node's addresses.

    The loop's own getaddrinfo would wait for the default executor, which jobs can fill.
    """

    def addresses(flags: int = 0) -> list[Any]:
        return socket.getaddrinfo(node.host, node.port, type=socket.SOCK_STREAM, flags=flags)

    with suppress(socket.gaierror):
        return addresses(socket.AI_NUMERICHOST)
    try:
        found = _RESOLVER.submit(addresses)
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, str(error)) from None
    return await asyncio.wrap_future(found)  # type: ignore[no-any-return]
