"""The async driver, which runs plans on one event loop."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from copy import copy
from typing import Any

from ...core.errors import Unavailable
from ..keys import Keys
from ..plans import Command, Expect, ExternalCall, Pause, Plan, Shared, T
from .async_connection import AsyncConnection, connect_tcp
from .batching import RequestBatcher
from .connection import MAX_IDLE, keep_alive, timeout_for
from .errors import Refused, checked, explain, reply_for_plan
from .inbox import Inbox
from .topology import Topology
from .url import Node

_MAX_CONNECTIONS = 32


class AsyncDriver:
    """Runs plans on the loop that created it, and closes its connections when that loop ends."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._address = topology, topology.address
        self.loop, self.pid = asyncio.get_running_loop(), os.getpid()
        self._idle: defaultdict[Node, list[AsyncConnection]] = defaultdict(list)
        self._connection_limit = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._inboxes: dict[Keys, Inbox] = {}
        self._batchers: dict[Callable[..., Any], RequestBatcher] = {}
        self._outages: dict[Node, Unavailable] = {}  # The latest failure to reach each node.
        self._closer: AsyncGenerator[None, None] | None = None

    async def run(self, plan: Plan[T]) -> T:
        """Run a plan and return its result. Raises `Unavailable` if Redis fails."""
        try:
            request = next(plan)
            while True:
                try:
                    if isinstance(request, Shared):
                        reply = await self._batch(request)
                    elif isinstance(request, Expect):
                        reply = await self._inbox(request.keys).expect(request)
                    elif isinstance(request, Pause):
                        reply = await asyncio.sleep(request.seconds, None)
                    elif isinstance(request, ExternalCall):
                        reply = await request.arun()
                    elif request.node is None and not self._topology.is_direct(request):
                        reply = await self.run(self._topology.send_to_primary(request))
                    elif request.blocks and not request.then:
                        # A blocking read must not count against the limit on connections.
                        reply = await self._send(request)
                    else:
                        node = request.node or self._address.seeds[0]
                        earlier = self._outages.get(node)
                        async with self._connection_limit:
                            # If the node failed during this wait, fail too. Otherwise the last
                            # waiting task would sit through one timeout after another.
                            outage = self._outages.get(node)
                            if outage is not None and outage is not earlier:
                                raise _unsent(outage)
                            reply = await self._send(request)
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

    def _batch(self, request: Shared) -> Awaitable[Any]:
        if (batcher := self._batchers.get(request.plan)) is None:
            batcher = self._batchers[request.plan] = RequestBatcher(self.run, request.plan)
        return batcher.submit(request.item)

    async def _send(self, command: Command, is_retry: bool = False) -> Any:
        """Send a command. If the connection fails, try once more unless a topology retries."""
        node = command.node or self._address.seeds[0]
        idle, connection, was_idle = self._idle[node], None, False
        timeout = timeout_for(node, self._topology.timeout)
        try:
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            was_idle = bool(idle)
            connection = idle.pop() if was_idle else await self._connect(node, timeout)
            reply = await connection.execute(command, timeout)
        except BaseException as error:
            if connection is not None:
                connection.transport.abort()
            if not isinstance(error, OSError | Refused):
                raise
            _abort(idle)  # What broke this one has most likely broken them all.
            if is_retry or command.node or not isinstance(error, OSError):
                failure = explain(self._address, error, sent=connection is not None)
                if not was_idle:  # An idle connection may have been dropped while the node is well.
                    self._outages[node] = failure
                raise copy(failure) from None
        else:
            if len(idle) < MAX_IDLE:
                idle.append(connection)
            else:
                connection.transport.abort()
            return reply_for_plan(self._address, command, reply)
        return await self._send(command, is_retry=True)

    async def _connect(self, node: Node, timeout: float) -> AsyncConnection:
        if self._closer is None:
            self._closer = self._close_with_loop()
            await anext(self._closer)
        address = self._address
        async with asyncio.timeout(timeout):
            if address.path:
                transport, connection = await self.loop.create_unix_connection(
                    AsyncConnection, address.path
                )
            else:
                tls = address.tls_context if address.tls else None
                transport, connection = await connect_tcp(node, tls)
                keep_alive(transport.get_extra_info("socket"))
        try:
            for words in address.handshake(node):
                checked(await connection.execute(Command(Keys(), words), timeout))
        except BaseException:
            transport.abort()
            raise
        return connection

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """Close the idle connections when the loop ends.

        A loop has no hook for that, but it does close the async generators that are still open.
        """
        try:
            yield
        finally:
            for idle in self._idle.values():
                _abort(idle)


def _unsent(outage: Unavailable) -> Unavailable:
    """Return a copy of the error, for a command that has not been sent."""
    error = copy(outage)
    error.may_have_run = False
    return error


def _abort(connections: list[AsyncConnection]) -> None:
    while connections:
        connections.pop().transport.abort()
