"""Django's `atomic()` blocks, on any database."""

import weakref
from typing import Any

from django.conf import settings
from django.db import connections

from .base import Outcome, Transaction

# By the id of its connection. Django keeps an open block alive, through its callback.
_latest: weakref.WeakValueDictionary[int, "_Block"] = weakref.WeakValueDictionary()


def open_in(run: Any) -> list[Transaction]:
    """The innermost `atomic()` block of each of this thread's connections."""
    if not settings.configured:
        return []
    found: list[Transaction] = []
    for connection in connections.all(initialized_only=True):
        blocks: list[Any] = connection.atomic_blocks
        if not blocks or blocks[-1]._from_testcase:
            continue
        block = _latest.get(id(connection))
        if not block or block.savepoints != connection.savepoint_ids or block.outcome() != "open":
            block = _latest[id(connection)] = _Block(connection)
        found.append(block)
    return found


class _Block(Transaction):
    """Django calls an `on_commit` callback after a commit, and drops it at a rollback."""

    def __init__(self, connection: Any) -> None:
        self.savepoints = list(connection.savepoint_ids)
        self._committed = False
        # A TestCase never commits. There, the job's outermost block is a savepoint that stands in.
        depth = sum(block._from_testcase for block in connection.atomic_blocks)
        self._test_savepoint = self.savepoints[depth - 1 : depth] if depth else None
        self._connection, self._depth = weakref.ref(connection), depth

        def note_commit() -> None:
            self._committed = True
            if self.after_commit:
                self.after_commit()

        self._callback = weakref.ref(note_commit)
        connection.on_commit(note_commit)

    def outcome(self) -> Outcome:
        is_dropped = self._callback() is None  # First, since a commit drops it too.
        if self._committed:
            return "committed"
        if is_dropped:
            return "rolled back"
        if self._depth and (connection := self._connection()):
            current = connection.savepoint_ids[self._depth - 1 : self._depth]
            return "open" if current == self._test_savepoint else "committed"
        return "open"
