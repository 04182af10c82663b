"""Enqueueing in a SQLAlchemy session's transaction: `job.using(session=session).enqueue(...)`."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session, SessionTransaction
from sqlalchemy.util import await_only, greenlet_spawn

from ..app import App
from ..core.errors import ArgumentError
from ..enqueue.handle import Handle
from ..storage.enqueue import Entry
from ..storage.plans import ExternalCall, Plan
from ..storage.store import Store
from .outbox import ID_LENGTH, TABLE, Transaction, name_of, sweep_in_workers

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["Outbox"]

T = TypeVar("T")


class Outbox:
    """Lets the app's jobs take `session=`, and adds the table that this needs to `metadata`.

    Workers sweep that table through `engine`, which may be sync or async, so it must be the sessions' database.
    """

    def __init__(self, app: App, metadata: sa.MetaData, engine: "sa.Engine | AsyncEngine") -> None:
        sync_engine = getattr(engine, "sync_engine", engine)
        if not (
            isinstance(app, App)
            and isinstance(metadata, sa.MetaData)
            and isinstance(sync_engine, sa.Engine)
        ):
            given = ", ".join(type(each).__name__ for each in (app, metadata, engine))
            raise ArgumentError(
                f"Outbox takes an App, a MetaData such as Base.metadata, and an engine, not {given}."
            )
        self.table = sa.Table(
            TABLE,
            metadata,
            sa.Column("id", sa.String(ID_LENGTH), primary_key=True),
            sa.Column(
                "body",
                sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb"),
                nullable=False,
            ),
            keep_existing=True,
        )
        """Create it as you do your own: with `metadata.create_all`, or an Alembic revision."""
        self._loop: asyncio.AbstractEventLoop | None = None
        app.producer.outboxes.append(_Sessions(app.producer.store, self.table))
        if sync_engine.dialect.is_async:
            app.on("startup")(self._note_loop)
        sweep_in_workers(app, lambda: _Table(self.table, sync_engine, self._loop))

    async def _note_loop(self) -> None:
        self._loop = asyncio.get_running_loop()


class _Sessions:
    """Takes the jobs of sessions from the app's producer."""

    def __init__(self, store: Store, table: sa.Table) -> None:
        self._store, self._table = store, table
        self._testing = False

    @contextmanager
    def under_test(self) -> Iterator[None]:
        """For `Jobs`: a session's commit counts even within a connection's transaction."""
        before, self._testing = self._testing, True
        try:
            yield
        finally:
            self._testing = before

    def hold(self, session: Any, entries: list[Entry], handle: Handle[Any] | None) -> Plan[bool]:
        session, inner = _unwrapped(session)
        if not isinstance(inner, Session):
            return False
        yield _errand(session, inner, lambda: self._write(inner, entries, handle))
        return True

    def follow(self, session: Any, entries: list[Entry]) -> Plan[bool]:
        session, inner = _unwrapped(session)
        pending: _Pending | None = inner.info.get(self)
        if pending and pending.transaction:
            return (yield from self.hold(session, entries, None))
        if not (pending and (failed := pending.failed)):
            return False

        def write_apart() -> None:
            engine = inner.get_bind(clause=self._table.insert()).engine
            (transaction := failed.sequel()).write(
                _Table(self._table, engine).insert, entries, None
            )
            pending.deliver(transaction)

        yield _errand(session, inner, write_apart)
        return True

    def _write(self, session: Session, entries: list[Entry], handle: Handle[Any] | None) -> None:
        insert = self._table.insert()
        connection = session.connection(bind_arguments={"clause": insert})
        if (pending := session.info.get(self)) is None:
            pending = session.info[self] = _Pending()
            sa.event.listen(session, "after_commit", pending.note_commit)
            sa.event.listen(session, "after_transaction_end", pending.end)
        if pending.transaction is None and pending.failed:
            pending.transaction = pending.failed.sequel()
        elif pending.transaction is None:
            run = self._await if connection.dialect.is_async else self._store.run
            table = _Table(self._table, connection.engine)
            is_bound = session.get_bind(clause=insert) is connection
            if is_bound and self._testing:
                table = _TableOnConnection(self._table, connection)
            pending.outer = connection if is_bound and not self._testing else None
            pending.transaction = Transaction(self._store, table, run)
        pending.transaction.write(
            lambda id, body: connection.execute(insert, {"id": id, "body": body}), entries, handle
        )

    def _await(self, plan: Plan[T]) -> T:
        return await_only(self._store.arun(plan))


def _unwrapped(session: Any) -> tuple[Any, Any]:
    """The session, and the sync one that does its work."""
    if hasattr(session, "registry") and callable(session):  # A scoped_session of either colour.
        session = session()
    return session, getattr(session, "sync_session", session)


def _errand(session: Any, inner: Session, work: Callable[[], None]) -> ExternalCall:
    def refuse() -> None:
        raise ArgumentError(
            "An AsyncSession can only be awaited: use aenqueue, or the a-form of this call."
        )

    async def awork() -> None:
        if inner is session:
            return work()
        await session.run_sync(lambda _: work())

    return ExternalCall(work if inner is session else refuse, awork)


class _Pending:
    """Follows one session from each transaction to the next."""

    def __init__(self) -> None:
        self._committed = False
        # The connection that the session is bound to, whose transaction may outlast its own.
        self.outer: sa.Connection | None = None
        self.transaction: Transaction | None = None  # Once it has a job.
        self.failed: Transaction | None = (
            None  # The last to commit, if it has left rows that later ones must follow.
        )

    def note_commit(self, session: Session) -> None:
        self._committed = not session.in_nested_transaction()

    def end(self, _: Session, ended: SessionTransaction) -> None:
        # Only now has the session given its connection back. To take another before that could drain the pool.
        if ended.parent is None:
            transaction, committed = self.transaction, self._committed
            self.transaction, self._committed = None, False
            if self.outer is not None and self.outer.in_transaction():
                return  # The rows are not committed yet. A worker delivers them if they ever are.
            if committed and transaction is not None:
                self.deliver(transaction)

    def deliver(self, transaction: Transaction) -> None:
        transaction.committed()
        self.failed = transaction if transaction.left else None


class _Table:
    """An async engine's connections belong to one event loop, so a sweeper's thread hands its queries to that."""

    def __init__(
        self, table: sa.Table, engine: sa.Engine, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._table, self._engine, self._loop = table, engine, loop
        self._is_mysql = engine.dialect.name in ("mysql", "mariadb")

    def name(self) -> str:
        url = self._engine.url
        options = map(url.query.get, ("host", "port", "service", "options"))
        return name_of(
            f"sqlalchemy {self._table.fullname}",
            url.database,
            url.host,
            url.port,
            url.username,
            *options,
        )

    def insert(self, id: str, body: bytes) -> None:
        self._do(
            lambda connection: connection.execute(self._table.insert(), {"id": id, "body": body})
        )

    def exists(self) -> bool:
        return self._do(
            lambda connection: sa.inspect(connection).has_table(TABLE, self._table.schema)
        )

    def ids(self, limit: int) -> dict[str, int]:
        columns = self._table.c
        size = sa.func.length(columns.body)
        query = sa.select(columns.id, size).order_by(columns.id).limit(limit)
        return self._do(lambda connection: {row[0]: row[1] for row in connection.execute(query)})

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        query = self._table.select().where(self._table.c.id.in_(ids))
        return self._do(lambda connection: {row.id: row.body for row in connection.execute(query)})

    def delete(self, ids: Sequence[str]) -> None:
        delete, key = self._table.delete(), self._table.c.id
        if self._is_mysql:
            # For a list of ids it may scan the table, and wait for each uncommitted row in it.
            one, rows = delete.where(key == sa.bindparam("row")), [{"row": id} for id in ids]
            self._do(lambda connection: connection.execute(one, rows))
        else:
            self._do(lambda connection: connection.execute(delete.where(key.in_(ids))))

    def release(self) -> None:
        """The pool has it already."""

    def _do(self, work: Callable[[sa.Connection], T]) -> T:
        def transact() -> T:
            with self._engine.connect() as connection:
                if self._is_mysql:  # The other levels lock gaps, or show uncommitted rows.
                    connection.execution_options(isolation_level="READ COMMITTED")
                with connection.begin():
                    return work(connection)

        if self._loop is None:
            return transact()
        return asyncio.run_coroutine_threadsafe(greenlet_spawn(transact), self._loop).result()


class _TableOnConnection(_Table):
    """The table as seen from a test's connection, whose own transaction never commits."""

    def __init__(self, table: sa.Table, connection: sa.Connection) -> None:
        super().__init__(table, connection.engine)
        self._connection = connection

    def _do(self, work: Callable[[sa.Connection], T]) -> T:
        connection = self._connection
        with nullcontext() if connection.in_transaction() else connection.begin():
            return work(connection)
