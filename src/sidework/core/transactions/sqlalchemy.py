"""Tracks the transactions of SQLAlchemy's sessions and connections, sync or async.

A transaction that began implicitly and has only read is ignored. Its rollback undoes no work, and
the session that streams a loop's rows is often never committed.
"""

import re
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.orm import Session

from ..run import CURRENT
from .base import Outcome, Transaction

# Matches a statement that writes nothing, after any comments and opening parentheses.
_READ_ONLY = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*(?>.*?\*/))*+"
    r"(?:SELECT|SHOW|SET|PRAGMA|DESCRIBE|VALUES|BEGIN|SAVEPOINT|RELEASE|ROLLBACK"
    r"|WITH(?!.*\b(?:INSERT|UPDATE|DELETE|MERGE)\b))\b",
    re.IGNORECASE | re.DOTALL,
)


class _RootTransaction(Transaction):
    """The outermost transaction of one session or connection."""

    def __init__(self, owner: Session | Connection) -> None:
        self.owner = weakref.ref(owner)
        self.savepoints: list[_Savepoint] = []
        self.has_written = False
        self.state: Outcome = "open"

    def outcome(self) -> Outcome:
        """Return the transaction's state. It is rolled back if its owner was garbage collected."""
        if self.state == "open" and self.owner() is None:
            return "rolled back"
        return self.state

    def innermost(self) -> Transaction:
        """Return the latest savepoint, or else the transaction itself."""
        return self.savepoints[-1] if self.savepoints else self

    def holds_work(self) -> bool:
        """Return whether it has written, is about to write, or was begun explicitly."""
        owner: Any = self.owner()
        if self.has_written or self.savepoints:
            return True
        if isinstance(owner, Connection):
            in_block = owner._trans_context_manager is not None
            return in_block and not owner._is_autocommit_isolation()
        self.has_written = bool(owner.new or owner.deleted or owner.dirty)
        return self.has_written or owner._trans_context_manager is not None


class _Savepoint(Transaction):
    """A savepoint within a transaction or within another savepoint."""

    def __init__(self, parent: Transaction) -> None:
        self._parent = parent
        self.is_released = False
        self.is_rolled_back = False

    def outcome(self) -> Outcome:
        """Return the state of its parent, unless the savepoint itself was rolled back."""
        return "rolled back" if self.is_rolled_back else self._parent.outcome()


# By session or connection, its "owner". `Run.transactions` has the owners that a job has used.
_open: weakref.WeakKeyDictionary[Any, _RootTransaction] = weakref.WeakKeyDictionary()


def open_transactions(run: Any) -> list[Transaction]:
    """Return the innermost transaction of each session and connection that holds the job's work."""
    found: list[Transaction] = []
    if not run.transactions:
        return found
    for reference in run.transactions.copy():
        owner = reference()
        root = None if owner is None else _open.get(owner)
        if root and root.holds_work():
            found.append(root.innermost())
    return found


def _track(owner: Any, *_: Any) -> _RootTransaction | None:
    """Record that the running job uses this session or connection, and return its transaction."""
    root = _open.get(owner)
    run = CURRENT.get()
    if run is None:
        return root
    if root is None:
        root = _open[owner] = _RootTransaction(owner)
    if run.transactions is None:
        run.transactions = set()
    if root.owner not in run.transactions:
        run.transactions.add(weakref.ref(owner, run.transactions.discard))
    return root


def _on_savepoint(owner: Any, *_: Any) -> None:
    if root := _track(owner):
        root.savepoints.append(_Savepoint(root.innermost()))


def _on_release_savepoint(owner: Any, *_: Any) -> None:
    if (root := _open.get(owner)) and root.savepoints:
        root.savepoints.pop()


def _on_rollback_savepoint(owner: Any, *_: Any) -> None:
    if (root := _open.get(owner)) and root.savepoints:
        root.savepoints.pop().is_rolled_back = True


def _on_rollback(owner: Any, *_: Any) -> None:
    if root := _open.pop(owner, None):
        root.state = "rolled back"


def _on_statement(_cursor: Any, statement: str, *rest: Any) -> None:
    """Record whether the running job has written in the statement's transaction."""
    context = rest[-1]
    if CURRENT.get() is None or context is None:
        return
    connection = context.root_connection
    if connection._transaction is None:
        return
    root = _track(connection)
    if root and not root.has_written and not _READ_ONLY.match(statement):
        root.has_written = not connection._is_autocommit_isolation()


def _on_connection_begin(connection: Connection) -> None:
    _on_rollback(connection)  # A transaction that was lost with its connection has had no event.
    _track(connection)


def _on_session_begin(session: Session, transaction: Any) -> None:
    if transaction.nested:
        _on_savepoint(session)
    elif transaction.parent is None:
        _track(session)


def _on_session_commit(session: Session) -> None:
    if session.in_nested_transaction():
        if (root := _open.get(session)) and root.savepoints:
            root.savepoints[-1].is_released = True
    elif root := _open.pop(session, None):
        root.state = "committed"
        if root.after_commit:
            root.after_commit()


def _on_session_end(session: Session, transaction: Any) -> None:
    if transaction.parent is None:
        _on_rollback(session)  # This does nothing if it has just committed.
    elif transaction.nested and (root := _open.get(session)) and root.savepoints:
        savepoint = root.savepoints.pop()
        savepoint.is_rolled_back = not savepoint.is_released


def _call_before(name: str, listener: Callable[[Connection], None]) -> None:
    """Wrap a method of Connection, so that `listener` is called first."""
    method = getattr(Connection, name)

    @wraps(method)
    def wrapper(connection: Connection, *args: Any, **kwargs: Any) -> Any:
        listener(connection)
        return method(connection, *args, **kwargs)

    setattr(Connection, name, wrapper)


def _track_commit(name: str) -> None:
    """Wrap a method of Connection that commits, so that its outcome is recorded."""
    method = getattr(Connection, name)

    @wraps(method)
    def commit(connection: Connection, *args: Any, **kwargs: Any) -> None:
        try:
            method(connection, *args, **kwargs)
        except BaseException:
            _on_rollback(connection)
            raise
        if root := _open.pop(connection, None):
            root.state = "committed"

    setattr(Connection, name, commit)


def _listen() -> None:
    # Connection's methods are wrapped, because one listener for any of a connection's events makes
    # SQLAlchemy dispatch them all, for every statement.
    _call_before("_begin_impl", _on_connection_begin)
    _call_before("_savepoint_impl", _on_savepoint)
    _call_before("_release_savepoint_impl", _on_release_savepoint)
    _call_before("_rollback_to_savepoint_impl", _on_rollback_savepoint)
    _call_before("_rollback_impl", _on_rollback)
    _call_before("_rollback_twophase_impl", _on_rollback)
    _track_commit("_commit_impl")
    _track_commit("_commit_twophase_impl")
    listeners: list[tuple[type, str, Any]] = [
        (Engine, "do_execute", _on_statement),
        (Engine, "do_executemany", _on_statement),
        (Engine, "do_execute_no_params", _on_statement),
        (Session, "after_transaction_create", _on_session_begin),
        (Session, "after_attach", _track),
        (Session, "after_commit", _on_session_commit),
        (Session, "after_transaction_end", _on_session_end),
    ]
    for target, name, listener in listeners:
        event.listen(target, name, listener)


if hasattr(Connection, "_is_autocommit_isolation"):  # Releases as old as 1.3 are not tracked.
    _listen()
