"""Finds this thread's open Django transactions, and runs functions when they commit."""

from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

Connection: TypeAlias = BaseDatabaseWrapper


def open_transactions() -> list[Connection]:
    """Return the connections that have an open transaction."""
    # Every enqueue calls this, and connections.all(initialized_only=True) takes twice as long.
    initialized = connections._connections  # type: ignore[attr-defined]
    opened = []
    for alias in connections.settings:
        connection = getattr(initialized, alias, None)
        if connection is not None and in_transaction(connection):
            opened.append(connection)
    return opened


def in_transaction(connection: Connection) -> bool:
    """Return whether a transaction is open, other than the one that TestCase wraps a test in."""
    if connection.in_atomic_block:
        return not (connection.atomic_blocks and _is_test_case(connection.atomic_blocks[-1]))
    return connection.connection is not None and not connection.autocommit


def in_test_case(connection: Connection) -> bool:
    """Return whether the outermost transaction is a TestCase's, which never commits."""
    return bool(connection.atomic_blocks) and _is_test_case(connection.atomic_blocks[0])


def is_manual(connection: Connection) -> bool:
    """Return whether autocommit is off, in which case Django runs no hooks on commit."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return not connection.autocommit


def _is_test_case(block: object) -> bool:
    return getattr(block, "_from_testcase", False)


class CommitHook:
    """A function that is called once when a connection commits. Creating the hook registers it.

    Only the connection refers to a hook, and a rollback drops it. So a weak reference to the hook
    shows whether the work that was done at that point has been rolled back.

    With `first`, the hook runs before the project's own hooks, so their errors cannot skip it.
    """

    def __init__(
        self,
        connection: Connection,
        fn: Callable[[], object],
        first: bool = False,
    ) -> None:
        self._fn: Callable[[], object] | None = fn
        # In a TestCase the order must not change, because Django captures hooks by position.
        self._first = first and not in_test_case(connection)
        hooks: list[Any] = connection.run_on_commit
        # The hooks with `first` are at the front of the list. This finds where they end.
        position = bisect(hooks, False, key=_is_ordinary_hook) if self._first else len(hooks)
        robust = False
        hooks.insert(position, (_EarlierSavepoints(connection), self, robust))

    @property
    def pending(self) -> bool:
        """Whether the function has yet to be called."""
        return self._fn is not None

    def __call__(self) -> None:
        fn, self._fn = self._fn, None
        if fn is not None:
            fn()


def _is_ordinary_hook(entry: tuple[Any, ...]) -> bool:
    hook = entry[1]
    return not (isinstance(hook, CommitHook) and hook._first)


class _EarlierSavepoints:
    """The ids of the savepoints made so far. Django drops a hook on a rollback to any of them.

    `on_commit` records only those of `atomic()` blocks, and misses `transaction.savepoint()`.
    """

    def __init__(self, connection: Connection) -> None:
        self._block_ids = set(connection.savepoint_ids)
        self._last_number = connection.savepoint_state

    def __contains__(self, id: str) -> bool:
        number = id.rpartition("_x")[2]  # Django's ids have the form "s<thread>_x<number>".
        return id in self._block_ids or (number.isdigit() and int(number) <= self._last_number)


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
            # If its hook is gone, the last connection has rolled back.
            if last.alias in hooks and not last.needs_rollback:
                fn(last)

    for connection in opened:
        alias = connection.alias
        hooks[alias] = CommitHook(connection, partial(committed, alias), first=True)


def after_commits(fn: Callable[[], object]) -> None:
    """Call `fn` once every open transaction has committed, or now if there is none."""
    opened = [each for each in open_transactions() if each.in_atomic_block]
    if opened:
        in_last_transaction(opened, lambda last: CommitHook(last, fn))
    else:
        fn()
