"""The sync driver, which runs plans on the caller's thread."""

import os
import time
from collections import defaultdict
from typing import Any

from ..plans import Command, Expect, ExternalCall, Pause, Plan, Shared, T
from .connection import MAX_IDLE, Connection
from .errors import Refused, explain, reply_for_plan
from .topology import Topology
from .url import Node


class Driver:
    """Runs plans. Each call in progress has its own connection, and a few are kept for reuse."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._address = topology, topology.address
        self._idle: defaultdict[Node, list[Connection]] = defaultdict(list)
        self._pid = os.getpid()

    def run(self, plan: Plan[T]) -> T:
        """Run a plan and return its result. Raises `Unavailable` if Redis fails."""
        try:
            request = next(plan)
            while True:
                try:
                    if type(request) is not Command:
                        reply = self._handle_other(request)  # type: ignore[arg-type]
                    elif request.node is None and not self._topology.is_direct(request):
                        reply = self.run(self._topology.send_to_primary(request))
                    else:
                        reply = self._send(request)
                except BaseException as error:
                    request = plan.throw(error)
                else:
                    request = plan.send(reply)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def _handle_other(self, request: Shared | Pause | ExternalCall | Expect) -> Any:
        if isinstance(request, Shared):
            return self.run(request.plan([request.item]))[0]
        if isinstance(request, Pause):
            return time.sleep(request.seconds)
        if isinstance(request, ExternalCall):
            return request.run()
        return self.run(_expect(request))

    def _send(self, command: Command, is_retry: bool = False) -> Any:
        """Send a command. If the connection fails, try once more unless a topology retries."""
        if self._pid != os.getpid():  # uWSGI forks without running Python's hooks.
            self._idle, self._pid = defaultdict(list), os.getpid()
        node = command.node or self._address.seeds[0]
        connection = None
        try:
            connection = self._connection(node, check_open=command.node is not None)
            reply = connection.execute(command)
        except BaseException as error:
            if connection is not None:
                connection.close()
            if not isinstance(error, OSError | Refused):
                raise
            self._idle[node].clear()  # What broke this one has most likely broken them all.
            if is_retry or command.node or not isinstance(error, OSError):
                raise explain(self._address, error, sent=connection is not None) from None
        else:
            idle = self._idle[node]
            if len(idle) < MAX_IDLE:
                idle.append(connection)
            else:
                connection.close()
            return reply_for_plan(self._address, command, reply)
        return self._send(command, is_retry=True)

    def _connection(self, node: Node, check_open: bool) -> Connection:
        """Return an idle connection to the node, or a new one."""
        try:
            connection = self._idle[node].pop()
            if not (check_open and connection.is_dropped()):
                return connection
        except IndexError:
            pass
        return Connection(self._address, self._topology.timeout, node)


def _expect(request: Expect) -> Plan[Any]:
    """Wait on an inbox that only this call uses."""
    inbox = os.urandom(9).hex()
    found = yield from request.register(inbox)
    if found is None:
        words = ("BRPOP", request.keys("inbox", inbox), round(request.seconds + 0.001, 3))
        yield Command(request.keys, words, request.seconds)
    return found
