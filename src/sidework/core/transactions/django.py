"""Tracks Django's `atomic()` blocks, on any database."""

import weakref
from typing import Any

from django.conf import settings
from django.db import connections

from .base import Outcome, Transaction

# The latest block of each connection, by its id. Django keeps an open block alive, by its callback.
_latest_blocks: weakref.WeakValueDictionary[int, "_AtomicBlock"] = weakref.WeakValueDictionary()


def open_transactions(run: Any) -> list[Transaction]:
    """Return the innermost `atomic()` block of each of this thread's connections."""
    if not settings.configured:
        return []
    found: list[Transaction] = []
    for connection in connections.all(initialized_only=True):
        blocks: list[Any] = connection.atomic_blocks
        if not blocks or blocks[-1]._from_testcase:
            continue
        block = _latest_blocks.get(id(connection))
        if block is None or not block.is_innermost_of(connection):
            block = _latest_blocks[id(connection)] = _AtomicBlock(connection)
        found.append(block)
    return found


class _AtomicBlock(Transaction):
    """One `atomic()` block, whose outcome is learnt from an `on_commit` callback.

    Django calls the callback after a commit, and drops it at a rollback.
    """

    def __init__(self, connection: Any) -> None:
        self._savepoints = list(connection.savepoint_ids)
        self._committed = False
        self._connection = weakref.ref(connection)
        # A TestCase never commits. In one, the job's outermost block is a savepoint, and the end
        # of that savepoint counts as the commit.
        self._test_blocks = sum(block._from_testcase for block in connection.atomic_blocks)
        self._savepoint_in_test = self._outermost_savepoint(connection)

        def on_commit() -> None:
            self._committed = True
            if self.after_commit:
                self.after_commit()

        self._callback = weakref.ref(on_commit)
        connection.on_commit(on_commit)

    def is_innermost_of(self, connection: Any) -> bool:
        """Return whether this is still the connection's innermost open block."""
        return self._savepoints == connection.savepoint_ids and self.outcome() == "open"

    def outcome(self) -> Outcome:
        """Return the block's current state."""
        is_dropped = self._callback() is None  # This is read first, as a commit drops it too.
        if self._committed:
            return "committed"
        if is_dropped:
            return "rolled back"
        if self._test_blocks and (connection := self._connection()):
            has_ended = self._outermost_savepoint(connection) != self._savepoint_in_test
            return "committed" if has_ended else "open"
        return "open"

    def _outermost_savepoint(self, connection: Any) -> Any:
        """Return a list with the id of the first savepoint within the TestCase's blocks, if any."""
        return connection.savepoint_ids[self._test_blocks - 1 : self._test_blocks]
