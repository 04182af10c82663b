"""Transactional enqueue for SQLAlchemy.

With an `Outbox`, `job.using(session=session).enqueue(...)` enqueues only if the session commits.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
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
from .outbox import ID_LENGTH, TABLE, OutboxTransaction, sweep_in_workers, unique_table_name

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["Outbox"]

T = TypeVar("T")


class Outbox:
    """Lets an app enqueue jobs inside the transaction of a SQLAlchemy session.

    Create one for the app, and then enqueue with `job.using(session=session)`. The job is stored in
    an outbox table, and goes to Redis after the session commits.

    The outbox table is added to `metadata`, such as `Base.metadata`. Workers use `engine` to
    deliver any jobs that are left in that table, so it must connect to the same database as the
    sessions. It may be sync or async.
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
                "Outbox takes an App, a MetaData such as Base.metadata, and an engine, "
                f"not {given}."
            )
        body_type = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")
        self.table = sa.Table(
            TABLE,
            metadata,
            sa.Column("id", sa.String(ID_LENGTH), primary_key=True),
            sa.Column("body", body_type, nullable=False),
            keep_existing=True,
        )
        """The outbox table. Create it with `metadata.create_all` or an Alembic revision."""
        self._loop: asyncio.AbstractEventLoop | None = None
        app.producer.outboxes.append(_SessionOutbox(app.producer.store, self.table))
        if sync_engine.dialect.is_async:
            app.on("startup")(self._remember_loop)
        sweep_in_workers(app, lambda: _Table(self.table, sync_engine, self._loop))

    async def _remember_loop(self) -> None:
        self._loop = asyncio.get_running_loop()


class _SessionOutbox:
    """The outbox that the app's producer calls for each enqueue that has a session."""

    def __init__(self, store: Store, table: sa.Table) -> None:
        self._store = store
        self._table = table
        self._testing = False

    @contextmanager
    def under_test(self) -> Iterator[None]:
        """For `Jobs`: deliver on a session's commit, even inside a connection's transaction."""
        was_testing = self._testing
        self._testing = True
        try:
            yield
        finally:
            self._testing = was_testing

    def hold(self, session: Any, entries: list[Entry], handle: Handle[Any] | None) -> Plan[bool]:
        """Write the entries in the session's transaction. Returns False if it is not a session."""
        session, sync_session = _unwrap(session)
        if not isinstance(sync_session, Session):
            return False
        yield _call_in_session(session, partial(self._write, sync_session, entries, handle))
        return True

    def follow(self, session: Any, entries: list[Entry]) -> Plan[bool]:
        """Write the entries behind the session's undelivered rows. Returns False if it has none."""
        session, sync_session = _unwrap(session)
        state: _SessionState | None = sync_session.info.get(self)
        if state is None:
            return False
        if state.transaction is not None:
            return (yield from self.hold(session, entries, None))
        failed = state.failed
        if failed is None:
            return False

        def write_in_own_transaction() -> None:
            engine = sync_session.get_bind(clause=self._table.insert()).engine
            transaction = failed.successor()
            transaction.write(_Table(self._table, engine).insert, entries, None)
            state.deliver(transaction)

        yield _call_in_session(session, write_in_own_transaction)
        return True

    def _write(self, session: Session, entries: list[Entry], handle: Handle[Any] | None) -> None:
        statement = self._table.insert()
        connection = session.connection(bind_arguments={"clause": statement})
        state = self._state_of(session)
        if state.transaction is None and state.failed is not None:
            state.transaction = state.failed.successor()
        elif state.transaction is None:
            is_bound = session.get_bind(clause=statement) is connection
            state.bound_connection = connection if is_bound and not self._testing else None
            state.transaction = self._new_transaction(connection, is_bound)

        def insert(id: str, body: bytes) -> None:
            connection.execute(statement, {"id": id, "body": body})

        state.transaction.write(insert, entries, handle)

    def _state_of(self, session: Session) -> "_SessionState":
        """Return the session's state. The first call starts listening to the session's events."""
        state: _SessionState | None = session.info.get(self)
        if state is None:
            state = session.info[self] = _SessionState()
            sa.event.listen(session, "after_commit", state.after_commit)
            sa.event.listen(session, "after_transaction_end", state.after_transaction_end)
        return state

    def _new_transaction(self, connection: sa.Connection, is_bound: bool) -> OutboxTransaction:
        table: _Table
        if is_bound and self._testing:
            table = _TableOnConnection(self._table, connection)
        else:
            table = _Table(self._table, connection.engine)
        run = self._run_in_greenlet if connection.dialect.is_async else self._store.run
        return OutboxTransaction(self._store, table, run)

    def _run_in_greenlet(self, plan: Plan[T]) -> T:
        """Run a plan on the event loop, from the sync code that an AsyncSession calls."""
        return await_only(self._store.arun(plan))


def _unwrap(session: Any) -> tuple[Any, Any]:
    """Return the session and its sync session, which differ only for an AsyncSession."""
    if hasattr(session, "registry") and callable(session):  # A sync or async scoped_session.
        session = session()
    return session, getattr(session, "sync_session", session)


def _call_in_session(session: Any, work: Callable[[], None]) -> ExternalCall:
    """Return the request that calls `work` where it may use the session's connection."""
    is_async = hasattr(session, "sync_session")

    def call() -> None:
        if is_async:
            raise ArgumentError(
                "With an AsyncSession, use aenqueue or the async version of this call."
            )
        work()

    async def acall() -> None:
        if is_async:
            await session.run_sync(lambda _: work())
        else:
            work()

    return ExternalCall(call, acall)


class _SessionState:
    """Tracks one session's transactions, and delivers the rows of each one that commits."""

    def __init__(self) -> None:
        # The current transaction, once it has written a row.
        self.transaction: OutboxTransaction | None = None
        # The last transaction to commit, if it left rows that later ones must not overtake.
        self.failed: OutboxTransaction | None = None
        # The connection that the session is bound to. Its transaction may outlast the session's.
        self.bound_connection: sa.Connection | None = None
        self._committed = False

    def after_commit(self, session: Session) -> None:
        self._committed = not session.in_nested_transaction()

    def after_transaction_end(self, _: Session, ended: SessionTransaction) -> None:
        # The delivery waits for this event, because the session has now returned its connection.
        # Taking a second connection before that could exhaust the pool.
        if ended.parent is not None:
            return
        transaction, self.transaction = self.transaction, None
        committed, self._committed = self._committed, False
        if self.bound_connection is not None and self.bound_connection.in_transaction():
            return  # The rows are not committed yet. If they ever are, a worker delivers them.
        if committed and transaction is not None:
            self.deliver(transaction)

    def deliver(self, transaction: OutboxTransaction) -> None:
        transaction.committed()
        self.failed = transaction if transaction.undelivered else None


class _Table:
    """The outbox table, queried through an engine. It implements `SweepableRows`.

    An async engine's connections belong to one event loop. A sweeper runs on another thread, so it
    passes that `loop`, and its queries are run there.
    """

    def __init__(
        self, table: sa.Table, engine: sa.Engine, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._table = table
        self._engine = engine
        self._loop = loop
        self._is_mysql = engine.dialect.name in ("mysql", "mariadb")

    def name(self) -> str:
        url = self._engine.url
        options = [url.query.get(name) for name in ("host", "port", "service", "options")]
        address = [url.host, url.port, url.username, *options]
        return unique_table_name(f"sqlalchemy {self._table.fullname}", url.database, *address)

    def insert(self, id: str, body: bytes) -> None:
        row = {"id": id, "body": body}
        self._execute(lambda connection: connection.execute(self._table.insert(), row))

    def exists(self) -> bool:
        schema = self._table.schema
        return self._execute(lambda connection: sa.inspect(connection).has_table(TABLE, schema))

    def ids(self, limit: int) -> dict[str, int]:
        columns = self._table.c
        query = sa.select(columns.id, sa.func.length(columns.body)).order_by(columns.id)
        rows = self._execute(lambda connection: connection.execute(query.limit(limit)).all())
        return {row[0]: row[1] for row in rows}

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        query = self._table.select().where(self._table.c.id.in_(ids))
        rows = self._execute(lambda connection: connection.execute(query).all())
        return {row.id: row.body for row in rows}

    def delete(self, ids: Sequence[str]) -> None:
        if self._is_mysql:
            # Given a list of ids, MySQL may scan the table and wait for each uncommitted row.
            statement = self._table.delete().where(self._table.c.id == sa.bindparam("row"))
            parameters = [{"row": id} for id in ids]
        else:
            statement = self._table.delete().where(self._table.c.id.in_(ids))
            parameters = None
        self._execute(lambda connection: connection.execute(statement, parameters))

    def release(self) -> None:
        """Do nothing, because each query has already returned its connection to the pool."""

    def _execute(self, work: Callable[[sa.Connection], T]) -> T:
        """Call `work` with a connection, in a transaction of its own."""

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
    """The outbox table, queried through a test's connection, whose transaction never commits."""

    def __init__(self, table: sa.Table, connection: sa.Connection) -> None:
        super().__init__(table, connection.engine)
        self._connection = connection

    def _execute(self, work: Callable[[sa.Connection], T]) -> T:
        if self._connection.in_transaction():
            return work(self._connection)
        with self._connection.begin():
            return work(self._connection)
