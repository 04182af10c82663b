"""The open transactions of this thread's Django connections, and waiting for their commits."""

from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

Connection: TypeAlias = BaseDatabaseWrapper


def open_transactions() -> list[Connection]:
    """The connections that have a transaction open."""
    # Every enqueue asks, and connections.all(initialized_only=True) takes twice as long.
    opened, own = [], connections._connections  # type: ignore[attr-defined]
    for alias in connections.settings:
        if (connection := getattr(own, alias, None)) and in_transaction(connection):
            opened.append(connection)
    return opened


def in_transaction(connection: Connection) -> bool:
    """Whether a transaction is open. The one that TestCase puts around a test does not count."""
    if connection.in_atomic_block:
        return not (connection.atomic_blocks and _is_test_case(connection.atomic_blocks[-1]))
    return connection.connection is not None and not connection.autocommit


def in_test_case(connection: Connection) -> bool:
    """Whether the outermost transaction is that of a TestCase, which never commits."""
    return bool(connection.atomic_blocks) and _is_test_case(connection.atomic_blocks[0])


def is_manual(connection: Connection) -> bool:
    """Whether autocommit is off, in which case Django runs no hooks at a commit."""
    return not (connection.commit_on_exit if connection.in_atomic_block else connection.autocommit)


def _is_test_case(block: object) -> bool:
    return getattr(block, "_from_testcase", False)


class CommitHook:
    """A function to call once, when a connection commits.

    Only the connection refers to a hook, and a rollback drops it. So a weak reference to the hook
    tells whether the work that was done beside it still stands.
    """

    def __init__(
        self,
        connection: Connection,
        fn: Callable[[], object],
        first: bool = False,
    ) -> None:
        """With `first`, it runs ahead of the project's hooks, where an error would skip it."""
        self._fn: Callable[[], object] | None = fn
        self._first = first and not in_test_case(connection)  # Tests capture hooks by position.
        hooks: list[Any] = connection.run_on_commit
        position = bisect(hooks, False, key=_runs_later) if self._first else len(hooks)
        hooks.insert(position, (_EarlierSavepoints(connection), self, False))

    @property
    def pending(self) -> bool:
        return self._fn is not None

    def __call__(self) -> None:
        fn, self._fn = self._fn, None
        if fn is not None:
            fn()


def _runs_later(entry: tuple[Any, ...]) -> bool:
    return not (isinstance(entry[1], CommitHook) and entry[1]._first)


class _EarlierSavepoints:
    """The savepoints made so far. `on_commit` would miss those of `transaction.savepoint()`."""

    def __init__(self, connection: Connection) -> None:
        self._of_blocks = set(connection.savepoint_ids)
        self._last = connection.savepoint_state

    def __contains__(self, id: str) -> bool:
        serial = id.rpartition("_x")[2]
        return id in self._of_blocks or (serial.isdigit() and int(serial) <= self._last)


def in_last_transaction(opened: list[Connection], fn: Callable[[Connection], object]) -> None:
    """Call `fn` with the last of these connections to stay open, once the others have committed.

    It is never called if any of them rolls back first, wholly or to an earlier savepoint.
    """
    if len(opened) == 1:
        fn(opened[0])
        return
    waiting = {connection.alias: connection for connection in opened}
    hooks: WeakValueDictionary[str, CommitHook] = WeakValueDictionary()

    def committed(alias: str) -> None:
        del waiting[alias]
        if len(waiting) == 1:
            (last,) = waiting.values()
            if last.alias in hooks and not last.needs_rollback:
                fn(last)

    for connection in opened:
        alias = connection.alias
        hooks[alias] = CommitHook(connection, partial(committed, alias), first=True)


def after_commits(fn: Callable[[], object]) -> None:
    """Call `fn` once every open transaction has committed, or now if there is none."""
    if opened := [each for each in open_transactions() if each.in_atomic_block]:
        in_last_transaction(opened, lambda last: CommitHook(last, fn))
    else:
        fn()
