"""Runs plans on the caller's thread."""

import os
from typing import Any

from hiredis import ReplyError

from .address import Address
from .connection import Connection
from .faults import explain
from .plans import Command, Expect, Plan, Refused, Shared, T


class Driver:
    """Keeps as many connections as there have been calls at once."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._address, self._timeout = address, timeout
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    def run(self, plan: Plan[T]) -> T:
        """The plan's result. Raises Unavailable."""
        try:
            request = next(plan)
            while True:
                try:
                    reply = self._ask(request) if isinstance(request, Command) else self._do(request)
                except BaseException as error:
                    request = plan.throw(error)
                else:
                    request = plan.send(reply)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def _do(self, request: Shared | Expect) -> Any:
        if isinstance(request, Shared):
            return self.run(request.plan([request.item]))[0]
        inbox = os.urandom(9).hex()
        if (found := self.run(request.sign_up(inbox))) is None:
            words = ("BRPOP", request.keys("inbox", inbox), round(request.seconds + 0.001, 3))
            self._ask(Command(request.keys, words, request.seconds))
        return found

    def _ask(self, command: Command, again: bool = False) -> Any:
        if self._pid != os.getpid():  # uWSGI forks without running Python's hooks.
            self._idle, self._pid = [], os.getpid()
        connection = None
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = Connection(self._address, self._timeout)
            reply = connection.ask(command.words, command.blocks)
        except BaseException as error:
            if connection is not None:
                connection.close()
            if not isinstance(error, OSError | Refused):
                raise
            self._idle.clear()  # What broke this one has most likely broken them all.
            if again or not isinstance(error, OSError):
                raise explain(self._address, error) from None
        else:
            self._idle.append(connection)
            if type(reply) is ReplyError:
                raise explain(self._address, Refused(str(reply)))
            return reply
        return self._ask(command, again=True)
