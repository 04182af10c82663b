import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    scoped_session,
    sessionmaker,
)

import sidework
from sidework.contrib import outbox
from sidework.contrib.sqlalchemy import Outbox
from sidework.testing import Jobs
from tests.contrib.orms import Database, Rollback, SqlalchemyOrm
from tests.contrib.outbox_helpers import define_echo_job, on_sqlite, queued_values, without_delivery
from tests.support import leftovers


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def orm(database, server):
    with closing(SqlalchemyOrm(database, server.url)) as orm:
        orm.migrate()
        Base.metadata.create_all(orm.engine)
        yield orm


def test_an_async_session_commits_rolls_back_and_is_swept(
    app, database, redis, quick_sweeps, monkeypatch
):
    engine, metadata = create_async_engine(database.url(asynchronous=True)), sa.MetaData()
    Outbox(app, metadata, engine)
    job = define_echo_job(app, keep_result=60)

    async def main():
        async with engine.begin() as connection:
            await connection.run_sync(metadata.create_all)
        async with AsyncSession(engine) as session:
            mine = job.using(session=session)
            handle = await mine.aenqueue(1)
            await mine.aenqueue_many([(2,), (3,)])
            async with app.batch(session=session) as batch:
                await batch.aadd(job.bind(4))
            with pytest.raises(sidework.ArgumentError, match="use aenqueue"):
                mine.enqueue(0)
            assert redis.keys() == []
            await session.commit()
            assert (queued_values(redis), handle.duplicate) == ([1, 2, 3, 4], False)
            async with app.batch(session=session) as later:
                await session.commit()
                await later.aadd(job.bind(6))
            await session.commit()
            await mine.aenqueue(0)
            await session.rollback()
            monkeypatch.setattr(outbox.OutboxTransaction, "committed", lambda *args: None)
            left = await mine.aenqueue(5)
            await session.commit()
        async with sidework.Worker(app):
            while await app.handle(left.id).astatus() != "succeeded":
                await asyncio.sleep(0.01)
        await engine.dispose()

    asyncio.run(asyncio.wait_for(main(), 30))
    assert redis.get("stat:processed") == "6"


@on_sqlite
def test_a_session_is_followed_from_one_transaction_to_the_next(orm, redis):
    job, session = define_echo_job(orm.app), scoped_session(sessionmaker(orm.engine))
    for number, end in enumerate(
        [session.commit, session.rollback, session.commit, session.close, session.commit]
    ):
        job.using(session=session).enqueue(number)
        end()
    session.commit()
    assert (queued_values(redis), orm.count_outbox_rows()) == ([0, 2, 4], 0)


@on_sqlite
def test_a_batch_closes_when_its_session_has_committed_within_the_block(orm):
    app, job = orm.app, define_echo_job(orm.app)
    with Session(orm.engine) as session, app.batch(session=session) as batch:
        batch.add(job.bind(1))
        session.commit()
    assert batch.status().state == "running"

    with Session(orm.engine) as session:
        with app.batch(session=session) as batch:
            session.commit()
            batch.add(job.bind(2))
        assert batch.status().state == "open"
        session.commit()
    assert (batch.status().state, batch.status().total) == ("running", 1)


@on_sqlite
@pytest.mark.parametrize(
    "then", ["nothing", "commits", "commits after the block", "is swept", "rolls back"]
)
@pytest.mark.parametrize("outage", ["short", "long"])
def test_a_batch_whose_opening_a_commit_has_left_in_the_outbox_runs_its_callback(
    orm, redis, then, outage
):
    app, seen = orm.app, []
    job = app.job(name="job")(lambda value: seen.append(value))
    with Session(orm.engine) as session, ExitStack() as away:
        with app.batch(on_success=job.bind("done"), session=session) as batch:
            batch.add(job.bind(1))
            away.enter_context(without_delivery())
            session.commit()
            if outage == "short":
                away.close()
            if then == "is swept":
                away.close()
                sidework.Worker(app, burst=True).run()
            elif then != "nothing":
                batch.add(job.bind(2))
                if then != "commits after the block":
                    session.commit() if then == "commits" else session.rollback()
        if then == "commits after the block":
            session.commit()
    assert (orm.count_outbox_rows() == 0) == (outage == "short" or then == "is swept")
    sidework.Worker(app, burst=True, concurrency=1).run()
    assert (seen, leftovers(redis)) == ([1, 2, "done"] if "commits" in then else [1, "done"], [])


@on_sqlite
def test_a_batch_waits_for_a_chain_within_it_whose_session_commits_after_its_block(orm, redis):
    app, seen = orm.app, []
    job = app.job(name="job")(lambda value: seen.append(value))
    with orm.transaction() as options:
        with app.batch(on_success=job.bind("done")):
            app.chain(job.using(**options).bind("chain")).enqueue()
        orm.sweeper().sweep()
        assert queued_values(redis) == []
    sidework.Worker(app, burst=True).run()
    assert (seen, leftovers(redis)) == (["chain", "done"], [])


def test_an_async_batch_closes_while_its_opening_is_left_in_the_outbox(app, database, redis):
    metadata, job = sa.MetaData(), define_echo_job(app)

    async def main():
        engine = create_async_engine(database.url(asynchronous=True))
        Outbox(app, metadata, engine)
        async with engine.begin() as connection:
            await connection.run_sync(metadata.create_all)
        async with (
            AsyncSession(engine) as session,
            app.batch(on_success=job.bind("done"), session=session),
        ):
            with without_delivery():
                await session.commit()
        await engine.dispose()

    asyncio.run(main())
    assert queued_values(redis) == ["done"]


@on_sqlite
@pytest.mark.parametrize("own_workers", [True, False])
def test_a_hold_is_left_to_the_workers_of_its_own_database_if_it_has_any(
    orm, server, tmp_path, own_workers
):
    job = define_echo_job(orm.app)
    with closing(SqlalchemyOrm(Database(str(tmp_path / "another.sqlite3")), server.url)) as another:
        another.migrate()
        if own_workers:
            orm.sweeper().sweep()
        with orm.app.batch() as batch, orm.transaction() as options:
            orm.app.chain(job.using(**options).bind(1)).enqueue()
            raise Rollback
        another.sweeper().sweep()
    assert batch.status().state == ("running" if own_workers else "succeeded")
    orm.sweeper().sweep()
    assert batch.status().state == "succeeded"


@on_sqlite
def test_a_commit_that_fails_enqueues_nothing(orm, redis):
    with Session(orm.engine) as session:
        session.execute(sa.insert(Order).values(id=1))
        define_echo_job(orm.app).using(session=session).enqueue(1)
        session.add(Order(id=1))
        with pytest.raises(sa.exc.IntegrityError):
            session.commit()
    assert (redis.keys(), orm.count_outbox_rows()) == ([], 0)


@on_sqlite
def test_a_flush_event_can_enqueue(orm, redis):
    job = define_echo_job(orm.app)
    with Session(orm.engine) as session:
        sa.event.listen(
            session, "after_flush", lambda *_: job.using(session=session).enqueue(order.id)
        )
        session.add(order := Order(id=7))
        session.commit()
    assert queued_values(redis) == [7]


def test_commits_need_no_second_connection_from_the_pool(orm, redis):
    job, engine = (
        define_echo_job(orm.app),
        sa.create_engine(orm.database.url(), pool_size=1, max_overflow=0, pool_timeout=10),
    )

    def request(number):
        with Session(engine) as session, session.begin():
            job.using(session=session).enqueue(number)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(request, range(12)))
    engine.dispose()
    assert sorted(queued_values(redis)) == list(range(12))


@on_sqlite
def test_a_session_inside_an_outer_transaction_does_not_deliver_before_that_commits(orm, redis):
    with orm.engine.begin() as connection:
        with Session(connection) as session:
            define_echo_job(orm.app).using(session=session).enqueue(1)
            session.commit()
        assert queued_values(redis) == []
    orm.sweeper().sweep()
    assert queued_values(redis) == [1]


@on_sqlite
def test_mistakes_are_named(orm, app):
    job = define_echo_job(orm.app)
    with pytest.raises(sidework.ArgumentError, match="no outbox for a Engine"):
        job.using(session=orm.engine).enqueue()
    with pytest.raises(sidework.ArgumentError, match=r"Outbox\(app, metadata, engine\)"):
        define_echo_job(app).using(session=Session(orm.engine)).enqueue_many([(1,)])
    with pytest.raises(sidework.ArgumentError, match="transactional=False forbids"):
        job.using(session=Session(orm.engine), transactional=False)
    with pytest.raises(sidework.ArgumentError, match=r"such as Base\.metadata"):
        Outbox(app, Base, orm.engine)
    with pytest.raises(sidework.ArgumentError, match="Pass its primary key"):
        job.enqueue(Order(id=1))


@on_sqlite
def test_a_session_within_a_connections_transaction_waits_for_that(orm, redis):
    job = define_echo_job(orm.app)
    with orm.engine.begin() as connection:
        with Session(connection) as session, session.begin():
            job.using(session=session).enqueue(1)
        assert redis.keys() == []
    orm.sweeper().sweep()
    assert queued_values(redis) == [1]


@on_sqlite
def test_the_recorder_counts_a_sessions_commit_within_the_transaction_of_a_test(orm):
    job = define_echo_job(orm.app)
    with Jobs(orm.app) as jobs, orm.engine.connect() as connection, connection.begin() as outer:
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            job.using(session=session).enqueue(1)
            session.rollback()
            job.using(session=session).enqueue(2)
            session.commit()
        assert jobs.assert_enqueued(job).args == (2,)
        outer.rollback()
