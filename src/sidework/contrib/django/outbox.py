"""The transactional outbox for Django's connections. contrib/outbox.py describes the mechanism.

If transactions are open on several databases, a job's row is written in the last one to commit,
after the others have committed. So the row is committed only if all of them are, and from then on a
crash cannot lose it.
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
from ..outbox import OutboxTransaction
from .tables import MemoryTable, Table
from .testing import SimulatedCommits
from .transactions import (
    CommitHook,
    Connection,
    in_last_transaction,
    in_test_case,
    is_manual,
    open_transactions,
)


class Outbox:
    """Makes each enqueue wait until every open transaction has committed.

    `table_aliases` are the databases that have an outbox table.
    """

    def __init__(self, store: Store, table_aliases: Sequence[str]) -> None:
        self._store = store
        self._table_aliases = table_aliases
        self._fallback = Table(table_aliases[0]) if table_aliases else None
        # Only its commit hooks keep an OutboxTransaction alive, so a rollback removes it from here.
        self._transactions: WeakValueDictionary[Connection, OutboxTransaction] = (
            WeakValueDictionary()
        )
        self._test_commits: SimulatedCommits | None = None

    def hold(self, session: Any, entries: list[Entry], handle: Handle[Any] | None) -> Plan[bool]:
        """Write the entries in the open transaction. Returns False if none is open."""
        if session is not None:
            return False
        join = partial(self._join_transactions, entries, handle)
        # Async code runs its queries on another thread, so that is where its transaction is.
        joined: bool = yield ExternalCall(join, lambda: sync_to_async(join)())
        return joined

    def follow(self, session: Any, entries: list[Entry]) -> Plan[bool]:
        """The same as `hold`, for entries that have no handle."""
        return self.hold(session, entries, None)

    @contextmanager
    def under_test(self) -> Iterator[SimulatedCommits]:
        """For `Jobs`: simulate the commits that Django's TestCase never makes."""
        previous = self._test_commits
        with SimulatedCommits() as self._test_commits:
            try:
                yield self._test_commits
            finally:
                self._test_commits = previous

    def _join_transactions(self, entries: list[Entry], handle: Handle[Any] | None) -> bool:
        opened = open_transactions()
        if self._test_commits:
            self._test_commits.before_enqueue(opened)
        if not opened:
            return False
        self._check_autocommit([each.alias for each in opened if is_manual(each)])
        if len(opened) > 1:
            self._hold_batches(opened, entries)
            if handle is not None:
                handle._enqueue_status = "uncommitted"
        in_last_transaction(opened, partial(self._write, entries, handle))
        return True

    def _check_autocommit(self, aliases: list[str]) -> None:
        """Raise if a job cannot wait for these databases, on which autocommit is off."""
        if len(aliases) > 1:
            hint = "Turn it off for one database at a time"
        elif aliases and aliases[0] not in self._table_aliases:
            hint = "List it in SIDEWORK['DATABASES']"
        else:
            return
        raise Error(
            f"Autocommit is off for {' and '.join(map(repr, aliases))}, so Django does not report "
            f"the commit that this job has to wait for. {hint}, use atomic() with autocommit on, "
            "or enqueue with transactional=False."
        )

    def _hold_batches(self, opened: list[Connection], entries: list[Entry]) -> None:
        """Hold the batches in every transaction, since any of them may be the last to commit."""
        transactions = [self._transaction(connection) for connection in opened]
        new_batches = {batch for each in transactions for batch in each.new_batches}
        for connection, transaction in zip(opened, transactions, strict=True):
            transaction.new_batches |= new_batches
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
            # Each row needs a hook, because a rollback to a savepoint drops the hooks after it.
            # The first hook to run delivers all the rows.
            CommitHook(connection, transaction.committed)
        if self._test_commits:
            self._test_commits.after_write(connection, transaction)

    def _transaction(self, connection: Connection) -> OutboxTransaction:
        """Return the connection's OutboxTransaction, creating it if necessary."""
        transaction = self._transactions.get(connection)
        if transaction is not None:
            return transaction
        # In a TestCase the rows stay in memory, because the test may inspect its jobs from async
        # code, which cannot make queries.
        is_simulated = self._test_commits is not None and in_test_case(connection)
        if connection.alias in self._table_aliases and not is_simulated:
            transaction = OutboxTransaction(self._store, Table(connection.alias), self._store.run)
        else:
            transaction = _MemoryTransaction(self._store, connection, self._fallback)
        self._transactions[connection] = transaction
        return transaction


class _MemoryTransaction(OutboxTransaction):
    """A transaction on a database that has no outbox table. Its rows are kept in memory.

    If the delivery fails after the commit, the rows go to `fallback`, another database's table.
    """

    def __init__(self, store: Store, connection: Connection, fallback: Table | None) -> None:
        self._memory = MemoryTable(connection, fallback.name() if fallback else "")
        self._alias = connection.alias
        self._fallback = fallback
        super().__init__(store, self._memory, store.run)

    def insert(self, id: str, body: bytes) -> None:
        self._memory.insert(id, body, self.committed)

    def hold_batches(self, entries: list[Entry]) -> bool:
        # After a rollback, only the sweep of a table releases a hold. With no table, take none.
        return self._fallback is not None and super().hold_batches(entries)

    def on_delivery_failed(self, ids: Sequence[str], error: Exception) -> None:
        bodies = self._memory.read(ids)
        if not bodies:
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
        super().on_delivery_failed(ids, error)
