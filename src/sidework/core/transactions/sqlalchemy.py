"""The transactions of SQLAlchemy's sessions and connections, sync or async.

One that began by itself and has only read is left out: a rollback of it undoes no work, and the
session that streams a loop's rows is often never committed.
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

_READ = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*(?>.*?\*/))*+"
    r"(?:SELECT|SHOW|SET|PRAGMA|DESCRIBE|VALUES|BEGIN|SAVEPOINT|RELEASE|ROLLBACK"
    r"|WITH(?!.*\b(?:INSERT|UPDATE|DELETE|MERGE)\b))\b",
    re.IGNORECASE | re.DOTALL,
)


class _Root(Transaction):
    """The transaction of one session or connection."""

    def __init__(self, owner: Session | Connection) -> None:
        self.owner = weakref.ref(owner)
        self.savepoints: list[_Savepoint] = []
        self.has_written = False
        self.ending: Outcome = "open"

    def outcome(self) -> Outcome:
        return "rolled back" if self.ending == "open" and self.owner() is None else self.ending

    def holds_work(self) -> bool:
        owner: Any = self.owner()
        if self.has_written or self.savepoints:
            return True
        if isinstance(owner, Connection):
            in_block = owner._trans_context_manager is not None
            return in_block and not owner._is_autocommit_isolation()
        self.has_written = bool(owner.new or owner.deleted or owner.dirty)
        return self.has_written or owner._trans_context_manager is not None


class _Savepoint(Transaction):
    def __init__(self, parent: Transaction) -> None:
        self._parent = parent
        self.is_released = self.is_rolled_back = False

    def outcome(self) -> Outcome:
        return "rolled back" if self.is_rolled_back else self._parent.outcome()


# By session or connection. A run's `transactions` has those that its job has used.
_open: weakref.WeakKeyDictionary[Any, _Root] = weakref.WeakKeyDictionary()


def open_in(run: Any) -> list[Transaction]:
    """The innermost transaction of each session and connection that holds the job's work."""
    found: list[Transaction] = []
    for reference in run.transactions.copy() if run.transactions else ():
        owner = reference()
        if owner is not None and (root := _open.get(owner)) and root.holds_work():
            found.append(root.savepoints[-1] if root.savepoints else root)
    return found


def _join(owner: Any, *_: Any) -> _Root | None:
    """The transaction of a session or connection, which the running job has now used."""
    root = _open.get(owner)
    if (run := CURRENT.get()) is None:
        return root
    if root is None:
        root = _open[owner] = _Root(owner)
    if run.transactions is None:
        run.transactions = set()
    if root.owner not in run.transactions:
        run.transactions.add(weakref.ref(owner, run.transactions.discard))
    return root


def _begin_savepoint(owner: Any, *_: Any) -> None:
    if root := _join(owner):
        root.savepoints.append(_Savepoint(root.savepoints[-1] if root.savepoints else root))


def _release_savepoint(owner: Any, *_: Any) -> None:
    if (root := _open.get(owner)) and root.savepoints:
        root.savepoints.pop()


def _roll_back_savepoint(owner: Any, *_: Any) -> None:
    if (root := _open.get(owner)) and root.savepoints:
        root.savepoints.pop().is_rolled_back = True


def _roll_back(owner: Any, *_: Any) -> None:
    if root := _open.pop(owner, None):
        root.ending = "rolled back"


def _note_statement(_cursor: Any, statement: str, *rest: Any) -> None:
    if CURRENT.get() is None or (context := rest[-1]) is None:
        return
    connection = context.root_connection
    if connection._transaction is None:
        return
    if (root := _join(connection)) and not root.has_written and not _READ.match(statement):
        root.has_written = not connection._is_autocommit_isolation()


def _begin_on_connection(connection: Connection) -> None:
    _roll_back(connection)  # One that was lost with its connection has had no event.
    _join(connection)


def _begin_in_session(session: Session, transaction: Any) -> None:
    if transaction.nested:
        _begin_savepoint(session)
    elif transaction.parent is None:
        _join(session)


def _commit_session(session: Session) -> None:
    if session.in_nested_transaction():
        if (root := _open.get(session)) and root.savepoints:
            root.savepoints[-1].is_released = True
    elif root := _open.pop(session, None):
        root.ending = "committed"
        if root.after_commit:
            root.after_commit()


def _end_in_session(session: Session, transaction: Any) -> None:
    if transaction.parent is None:
        _roll_back(session)  # Unless it has just committed.
    elif transaction.nested and (root := _open.get(session)) and root.savepoints:
        savepoint = root.savepoints.pop()
        savepoint.is_rolled_back = not savepoint.is_released


def _call_before(name: str, listener: Callable[[Connection], None]) -> None:
    method = getattr(Connection, name)

    @wraps(method)
    def followed(connection: Connection, *args: Any, **kwargs: Any) -> Any:
        listener(connection)
        return method(connection, *args, **kwargs)

    setattr(Connection, name, followed)


def _follow_commit(name: str) -> None:
    method = getattr(Connection, name)

    @wraps(method)
    def commit(connection: Connection, *args: Any, **kwargs: Any) -> None:
        try:
            method(connection, *args, **kwargs)
        except BaseException:
            _roll_back(connection)
            raise
        if root := _open.pop(connection, None):
            root.ending = "committed"

    setattr(Connection, name, commit)


def _listen() -> None:
    # Connection's methods are wrapped, because one listener for any of a connection's events makes
    # SQLAlchemy dispatch them all, for every statement.
    _call_before("_begin_impl", _begin_on_connection)
    _call_before("_savepoint_impl", _begin_savepoint)
    _call_before("_release_savepoint_impl", _release_savepoint)
    _call_before("_rollback_to_savepoint_impl", _roll_back_savepoint)
    _call_before("_rollback_impl", _roll_back)
    _call_before("_rollback_twophase_impl", _roll_back)
    _follow_commit("_commit_impl")
    _follow_commit("_commit_twophase_impl")
    listeners: list[tuple[type, str, Any]] = [
        (Engine, "do_execute", _note_statement),
        (Engine, "do_executemany", _note_statement),
        (Engine, "do_execute_no_params", _note_statement),
        (Session, "after_transaction_create", _begin_in_session),
        (Session, "after_attach", _join),
        (Session, "after_commit", _commit_session),
        (Session, "after_transaction_end", _end_in_session),
    ]
    for target, name, listener in listeners:
        event.listen(target, name, listener)


if hasattr(Connection, "_is_autocommit_isolation"):  # Releases as old as 1.3 are not followed.
    _listen()
