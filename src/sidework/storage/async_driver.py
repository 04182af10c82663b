"""Runs plans on one event loop."""

import asyncio
import contextvars
import os
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from copy import copy
from typing import Any

from hiredis import pack_command

from ..core.errors import Unavailable
from .address import Node
from .connection import PENDING, keep_alive, new_reader, next_reply, timeout_for
from .faults import explain, vetted
from .inbox import Inbox
from .keys import Keys
from .plans import Command, Errand, Expect, Pause, Plan, Refused, Shared, T, checked
from .topology import Topology

_MAX_SHARED = 1000
_MAX_CONNECTIONS = 32


class _Connection(asyncio.Protocol):
    """One command at a time."""

    def __init__(self) -> None:
        self._reader = new_reader()
        self._reply: asyncio.Future[Any] | None = None
        self._replies: list[Any] = []
        self._awaited = 0
        self._heard = False

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._heard = True
        self._reader.feed(data)
        try:
            while (reply := next_reply(self._reader)) is not PENDING:
                self._replies.append(reply)
        except OSError as error:
            self._fail(error)
        else:
            if len(self._replies) >= self._awaited and self._reply is not None and not self._reply.done():
                self._reply.set_result(self._replies if self._awaited > 1 else self._replies[0])

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(error if isinstance(error, OSError) else ConnectionResetError("the server closed the connection"))

    async def ask(self, words: tuple[Any, ...], timeout: float, then: Sequence[tuple[Any, ...]] = ()) -> Any:
        if self.transport.is_closing():
            raise ConnectionResetError("the server closed the connection")
        loop = asyncio.get_running_loop()
        self._reply = loop.create_future()
        self._replies, self._awaited = [], 1 + len(then)
        self.transport.write(b"".join(map(pack_command, (words, *then))))
        self._watch(loop, timeout)
        try:
            return await self._reply
        finally:
            self._timer.cancel()

    def _watch(self, loop: asyncio.AbstractEventLoop, timeout: float) -> None:
        """Fail the command after `timeout` without progress in either direction."""
        self._heard, unsent = False, self.transport.get_write_buffer_size()

        def check() -> None:
            if self._heard or self.transport.get_write_buffer_size() < unsent:
                self._watch(loop, timeout)
            else:
                self._fail(TimeoutError())

        self._timer = loop.call_later(timeout, check)

    def _fail(self, error: OSError) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(error)


class _Line:
    """The items that wait to share a round trip. One task sends what has gathered, while more gathers."""

    def __init__(self, driver: "AsyncDriver", plan: Callable[[list[Any]], Plan[list[Any]]]) -> None:
        self._driver, self._plan = driver, plan
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []
        self._sent: list[tuple[Any, asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None

    def join(self, item: Any) -> asyncio.Future[Any]:
        future = self._driver.loop.create_future()
        self._waiting.append((item, future))
        if self._sender is None:
            self._start()
        return future

    def _start(self) -> None:
        # Not through the loop's task factory: an eager one would send before anyone else could join.
        self._sender = asyncio.Task(self._send(), loop=self._driver.loop, context=contextvars.Context())
        self._sender.add_done_callback(self._after_sending)

    async def _send(self) -> None:
        while self._waiting:
            # Whoever has been cancelled by now sends nothing.
            self._sent = [entry for entry in self._waiting[:_MAX_SHARED] if not entry[1].done()]
            del self._waiting[:_MAX_SHARED]
            results = await self._driver.run(self._plan([item for item, _ in self._sent])) if self._sent else []
            for (_, future), result in zip(self._sent, results, strict=True):
                if not future.done():
                    future.set_result(result)
            self._sent = []

    def _after_sending(self, sender: asyncio.Task[None]) -> None:
        """Runs however the sender ended, even if a program that shuts down cancelled it before it began."""
        failed, self._sent, self._sender = self._sent, [], None
        if sender.cancelled():
            error: BaseException | None = Unavailable("The call to Redis was cancelled. It may have been carried out.")
        elif error := sender.exception():
            # Those still in line fail too, or the last of them would wait for many timeouts.
            failed, self._waiting = failed + self._waiting, []
        for _, future in failed:
            if error and not future.done():
                future.set_exception(copy(error))
        self._waiting = [entry for entry in self._waiting if not entry[1].done()]
        if self._waiting:
            self._start()


class AsyncDriver:
    """Belongs to the loop that made it, and closes its connections when that loop shuts down."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._address = topology, topology.address
        self.loop, self.pid = asyncio.get_running_loop(), os.getpid()
        self._idle: defaultdict[Node, list[_Connection]] = defaultdict(list)
        self._turns = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._inboxes: dict[Keys, Inbox] = {}
        self._lines: dict[Callable[..., Any], _Line] = {}
        self._outage: Unavailable | None = None  # The latest failure to reach the server.
        self._closer: AsyncGenerator[None, None] | None = None

    async def run(self, plan: Plan[T]) -> T:
        """The plan's result. Raises Unavailable."""
        try:
            request = next(plan)
            while True:
                try:
                    if isinstance(request, Shared):
                        reply = await self._share(request)
                    elif isinstance(request, Expect):
                        reply = await self._inbox(request.keys).expect(request)
                    elif isinstance(request, Pause):
                        reply = await asyncio.sleep(request.seconds, None)
                    elif isinstance(request, Errand):
                        reply = await request.arun()
                    elif request.node is None and not self._topology.is_direct(request):
                        reply = await self.run(self._topology.deliver(request))
                    elif request.blocks and not request.then:
                        reply = await self._ask(request)
                    else:
                        outage = self._outage
                        async with self._turns:
                            if self._outage and self._outage is not outage and request.node is None:
                                raise copy(self._outage)  # Or the last in line would wait for many timeouts.
                            reply = await self._ask(request)
                except BaseException as error:
                    request = plan.throw(error)
                else:
                    request = plan.send(reply)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def _inbox(self, keys: Keys) -> Inbox:
        if keys not in self._inboxes:
            self._inboxes[keys] = Inbox(keys, self.run)
        return self._inboxes[keys]

    def _share(self, request: Shared) -> asyncio.Future[Any]:
        if (line := self._lines.get(request.plan)) is None:
            line = self._lines[request.plan] = _Line(self, request.plan)
        return line.join(request.item)

    async def _ask(self, command: Command, again: bool = False) -> Any:
        node = command.node or self._address.seeds[0]
        idle, connection = self._idle[node], None
        timeout = timeout_for(node, self._topology.timeout)
        try:
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            connection = idle.pop() if idle else await self._connect(node, timeout)
            reply = await connection.ask(command.words, timeout + command.blocks, command.then)
        except BaseException as error:
            if connection is not None:
                connection.transport.abort()
            if not isinstance(error, OSError | Refused):
                raise
            _abort(idle)  # What broke this one has most likely broken them all.
            if again or command.node or not isinstance(error, OSError):
                self._outage = explain(self._address, error, sent=connection is not None)
                raise copy(self._outage) from None
        else:
            idle.append(connection)
            return vetted(self._address, command, reply)
        return await self._ask(command, again=True)

    async def _connect(self, node: Node, timeout: float) -> _Connection:
        if self._closer is None:
            self._closer = self._close_with_loop()
            await anext(self._closer)
        address = self._address
        async with asyncio.timeout(timeout):
            if address.path:
                transport, connection = await self.loop.create_unix_connection(_Connection, address.path)
            else:
                tls = address.tls_context if address.tls else None
                transport, connection = await self.loop.create_connection(_Connection, node.host, node.port, ssl=tls)
                keep_alive(transport.get_extra_info("socket"))
        try:
            for words in address.greeting(node):
                checked(await connection.ask(words, timeout))
        except BaseException:
            transport.abort()
            raise
        return connection

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop has no hook for its end, but it does close the generators that are still open."""
        try:
            yield
        finally:
            for idle in self._idle.values():
                _abort(idle)


def _abort(connections: list[_Connection]) -> None:
    while connections:
        connections.pop().transport.abort()
