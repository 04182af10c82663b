"""Cursors and steps count only once the database transaction around them has committed."""

import asyncio
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy as sa
from django.contrib.auth.models import Group
from django.db import connections, transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import sidework
from sidework.testing import Jobs
from tests.support import wait_until

NAMES = list("abcd")


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


@pytest.fixture
def engine(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/rows.db")
    sa.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA journal_mode=WAL"))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


def names_in(engine):
    with engine.connect() as connection:
        return list(connection.scalars(sa.select(Row.name).order_by(Row.id)))


class Django:
    def __init__(self, app):
        self.app = app
        with connections["default"].schema_editor() as editor:
            editor.create_model(Group)

    def transaction(self):
        return transaction.atomic()

    savepoint = transaction

    def write(self, name):
        Group.objects.create(name=name)

    def names(self):
        return list(Group.objects.order_by("pk").values_list("name", flat=True))


class Alchemy:
    """A session or a connection, whose transaction begins by itself."""

    def __init__(self, app, engine, kind):
        self.app, self.engine, self.kind = app, engine, kind

    @contextmanager
    def transaction(self):
        with Session(self.engine) if self.kind == "session" else self.engine.connect() as self.db:
            yield
            self.db.commit()

    def savepoint(self):
        return self.db.begin_nested()

    def write(self, name):
        if self.kind == "session":
            self.db.add(Row(name=name))  # Not flushed.
        else:
            self.db.execute(sa.insert(Row).values(name=name))

    def names(self):
        return names_in(self.engine)


@pytest.fixture(params=["django", "session", "connection"])
def db(request):
    if request.param == "django":
        return Django(request.getfixturevalue("django").app)
    return Alchemy(request.getfixturevalue("app"), request.getfixturevalue("engine"), request.param)


def run(app, fn):
    job = app.job(fn, name="job", keep_result=60, retry=3, backoff=lambda attempt, error: 0)
    with sidework.Worker(app):
        return job.enqueue().result(20)


def test_a_rollback_forgets_cursors_and_steps_and_a_commit_keeps_them(db):
    def work():
        job = sidework.current()
        with db.transaction():
            job.step("first", db.write, "first")
            if job.cursor is None:
                db.write("by hand")
                job.checkpoint(1)
            for name in job.each(NAMES):
                db.write(name)
                assert (job.attempt, name) != (1, "c")
        assert job.attempt == 3

    run(db.app, work)
    assert db.names() == ["first", "by hand", *NAMES]


def test_a_savepoint_that_rolls_back_forgets_only_its_own(db):
    def work():
        job = sidework.current()
        with db.transaction():
            job.step("kept", db.write, "kept")
            with suppress(KeyError), db.savepoint():
                job.step("undone", db.write, "undone")
                job.checkpoint(7)
                raise KeyError
            assert job.cursor is None
            if job.attempt > 1:
                job.step("undone", db.write, "done")
        assert job.attempt > 1
        return job.attempt

    assert (run(db.app, work), db.names()) == (2, ["kept", "done"])


def test_a_shutdown_within_a_transaction_saves_none_of_it(db, redis):
    @db.app.job(name="job", keep_result=60)
    def work():
        with db.transaction():
            for name in sidework.current().each(NAMES):
                db.write(name)
                if name == "b" and not stopped:
                    worker.quiet()
                    stopped.append(wait_until(lambda: sidework.current().stopping))

    stopped, worker = [], sidework.Worker(db.app)
    with worker:
        handle = work.enqueue()
        wait_until(lambda: stopped)
    assert (handle.status(), db.names(), redis.keys("it-*")) == ("queued", [], [])
    with sidework.Worker(db.app):
        handle.result(20)
    assert db.names() == NAMES


def test_under_a_test_cases_transaction_the_jobs_own_block_counts(django):
    db = Django(django.app)

    @db.app.job(name="job")
    def work():
        job = sidework.current()
        with db.transaction():
            for name in job.each(NAMES):
                db.write(name)
                assert (job.attempt, name) != (1, "c")
        assert job.attempt == 3

    outer = transaction.atomic()
    outer._from_testcase = True
    with outer, Jobs(db.app) as jobs:
        work.enqueue()
        jobs.drain(retries=True)
        assert db.names() == NAMES


def test_a_session_that_only_reads_holds_nothing_back(app, engine):
    def work():
        job = sidework.current()
        with Session(engine) as reader:
            reader.scalars(sa.select(Row)).all()
            for name in job.each(NAMES):
                assert (job.attempt, name) != (1, "c")
                with engine.begin() as connection:
                    connection.execute(sa.insert(Row).values(name=name))

    run(app, work)
    assert names_in(engine) == NAMES


def test_a_connection_that_commits_each_statement_holds_nothing_back(app, engine):
    def work():
        job = sidework.current()
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            for name in job.each(NAMES):
                assert (job.attempt, name) != (1, "c")
                connection.execute(sa.insert(Row).values(name=name))

    run(app, work)
    assert names_in(engine) == NAMES


def test_following_transactions_does_not_turn_on_an_engines_slower_path(app, engine):
    run(app, lambda: None)
    assert not engine._has_events


def test_a_commit_that_fails_keeps_nothing(app, engine):
    def work():
        job = sidework.current()
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA foreign_keys=ON")
            for name in job.each(NAMES):
                connection.execute(sa.insert(Row).values(name=name))
            if job.attempt == 1:
                connection.exec_driver_sql("INSERT INTO child VALUES (99)")
            try:
                connection.commit()
            except sa.exc.IntegrityError:
                connection.invalidate()
                raise
        return job.attempt

    with engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE child (row REFERENCES rows (id) DEFERRABLE INITIALLY DEFERRED)"
        )
    assert (run(app, work), names_in(engine)) == (2, NAMES)


def test_an_async_session_resumes_after_its_last_commit(app, engine):
    async def work():
        job = sidework.current()
        own = create_async_engine(
            engine.url.set(drivername="sqlite+aiosqlite"), poolclass=sa.NullPool
        )
        async with AsyncSession(own) as session:
            async for name in job.aeach(NAMES):
                seen.append(name)
                assert (job.attempt, name) != (1, "d")
                await session.execute(sa.insert(Row).values(name=name))
                if name in "bd":
                    await session.commit()
                await asyncio.sleep(0)

    seen = []
    run(app, work)
    assert (names_in(engine), seen) == (NAMES, [*NAMES, "c", "d"])


def test_many_steps_in_one_transaction_are_saved_by_its_commit_in_short_calls(app, engine, redis):
    def work():
        job = sidework.current()
        with Session(engine) as session, session.begin():
            for number in range(5000):
                job.step(str(number), int)
            assert not redis.exists(f"it-{job.id}")
        return sum(name.startswith("step:") for name in redis.hkeys(f"it-{job.id}"))

    assert run(app, work) == 5000
