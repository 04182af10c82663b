"""The outbox, over Django's connections.

A job's row is written in the last of the open transactions to commit, once the others have. So the
row is committed only if all of them are, and then a crash cannot lose it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from asgiref.sync import sync_to_async

from ...core.errors import Error, Unavailable
from ...enqueue.handle import Handle
from ...storage.enqueue import Entry
from ...storage.plans import ExternalCall, Plan
from ...storage.store import Store
from ..outbox import Transaction
from .tables import MemoryTable, Table
from .testing import TestCommits
from .transactions import (
    CommitHook,
    Connection,
    in_last_transaction,
    in_test_case,
    is_manual,
    open_transactions,
)


class Outbox:
    """Makes an enqueue wait for every open transaction. The `listed` databases have the table."""

    def __init__(self, store: Store, listed: Sequence[str]) -> None:
        self._store, self._listed = store, listed
        self._fallback = Table(listed[0]) if listed else None
        # Only its commit hooks keep a transaction alive, and a rollback drops those.
        self._open: WeakValueDictionary[Connection, Transaction] = WeakValueDictionary()
        self._test: TestCommits | None = None

    def hold(self, session: Any, entries: list[Entry], handle: Handle[Any] | None) -> Plan[bool]:
        if session is not None:
            return False
        join = partial(self._join, entries, handle)
        # Async code has its queries, and so its transaction, on another thread.
        return bool((yield ExternalCall(join, lambda: sync_to_async(join)())))

    def follow(self, session: Any, entries: list[Entry]) -> Plan[bool]:
        return self.hold(session, entries, None)

    @contextmanager
    def under_test(self) -> Iterator[TestCommits]:
        """For `sidework.testing.Jobs`."""
        before = self._test
        with TestCommits() as self._test:
            try:
                yield self._test
            finally:
                self._test = before

    def _join(self, entries: list[Entry], handle: Handle[Any] | None) -> bool:
        opened = open_transactions()
        if self._test:
            self._test.watch(opened)
        if not opened:
            return False
        self._check_manual([each.alias for each in opened if is_manual(each)])
        if len(opened) > 1:
            self._hold_batches(opened, entries)
            if handle is not None:
                handle._enqueue_status = "uncommitted"
        in_last_transaction(opened, partial(self._write, entries, handle))
        return True

    def _check_manual(self, aliases: list[str]) -> None:
        if len(aliases) > 1:
            cure = "Turn it off for one database at a time"
        elif aliases and aliases[0] not in self._listed:
            cure = "List it in SIDEWORK['DATABASES']"
        else:
            return
        raise Error(
            f"Autocommit is off for {' and '.join(map(repr, aliases))}, so Django does not tell of "
            f"the commit that this job has to wait for. {cure}, use atomic() with autocommit on, "
            "or enqueue with transactional=False."
        )

    def _hold_batches(self, opened: list[Connection], entries: list[Entry]) -> None:
        """Any of the transactions may turn out to be the last, so each holds the batches now."""
        transactions = list(map(self._transaction, opened))
        new_batches = set[str]().union(*(each.opened for each in transactions))
        for connection, transaction in zip(opened, transactions, strict=True):
            transaction.opened |= new_batches
            if transaction.hold_batches(entries):
                CommitHook(connection, transaction.committed)

    def _write(
        self,
        entries: list[Entry],
        handle: Handle[Any] | None,
        connection: Connection,
    ) -> None:
        transaction = self._transaction(connection)
        if isinstance(transaction, _MemoryTransaction):
            transaction.write(transaction.insert, entries, handle)
            return
        transaction.write(Table(connection.alias).insert, entries, handle)
        if connection.in_atomic_block:  # Otherwise autocommit is off, and a worker delivers it.
            # One for each row, since a savepoint drops its hooks. The first to run delivers all.
            CommitHook(connection, transaction.committed)
        if self._test:
            self._test.written(connection, transaction)

    def _transaction(self, connection: Connection) -> Transaction:
        if (transaction := self._open.get(connection)) is not None:
            return transaction
        # A test may ask about its jobs from async code, which cannot query.
        if connection.alias in self._listed and not (self._test and in_test_case(connection)):
            transaction = Transaction(self._store, Table(connection.alias), self._store.run)
        else:
            transaction = _MemoryTransaction(self._store, connection, self._fallback)
        self._open[connection] = transaction
        return transaction


class _MemoryTransaction(Transaction):
    """A transaction on an unlisted database. What its commit cannot deliver goes to `fallback`."""

    def __init__(self, store: Store, connection: Connection, fallback: Table | None) -> None:
        self._memory = MemoryTable(connection, fallback.name() if fallback else "")
        self._alias, self._fallback = connection.alias, fallback
        super().__init__(store, self._memory, store.run)

    def insert(self, id: str, body: bytes) -> None:
        self._memory.insert(id, body, self.committed)

    def hold_batches(self, entries: list[Entry]) -> bool:
        # After a rollback only the sweep of a table releases a hold.
        return self._fallback is not None and super().hold_batches(entries)

    def keep(self, ids: Sequence[str], error: Exception) -> None:
        if not (bodies := self._memory.read(ids)):
            return
        try:
            if self._fallback is None:
                raise error
            self._fallback.insert_all(bodies)
        except Exception as cause:
            raise Unavailable(
                f"The transaction on {self._alias!r} has committed, but its jobs could be stored "
                f"neither in Redis nor in an outbox table: {cause}. Enqueue them again. "
                f"To prevent this, list {self._alias!r} in SIDEWORK['DATABASES'] and migrate it."
            ) from cause
        super().keep(ids, error)
