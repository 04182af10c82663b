"""Enqueueing in a transaction, on both ORMs and both databases."""

import json
import logging
import random
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

import sidework
from sidework.contrib import outbox
from sidework.storage.features import batches
from sidework.testing import Jobs
from tests.contrib.orms import DjangoOrm, Rollback, SqlalchemyOrm
from tests.contrib.outbox_helpers import (
    define_echo_job,
    failing,
    on_sqlite,
    queued_values,
    without_delivery,
)
from tests.support import wait_until
from tests.support.keys import leftovers, seconds_left
from tests.support.topologies import ClusterGroup


@pytest.fixture
def job(orm):
    return define_echo_job(orm.app)


def test_a_job_is_stored_by_the_commit_and_not_before(orm, job, redis):
    with orm.transaction() as options:
        handle = job.using(**options).enqueue(1)
        assert redis.keys() == []
        for question in (lambda: handle.duplicate, handle.status, handle.result, handle.cancel):
            with pytest.raises(sidework.Error, match="has not committed"):
                question()
        with pytest.raises(sidework.ArgumentError, match="no argument 'valeu'"):
            job.using(**options).enqueue(valeu=2)
    assert [json.loads(raw)["jid"] for raw in redis.lrange("queue:default", 0, -1)] == [handle.id]
    assert (handle.duplicate, handle.skipped, orm.count_outbox_rows()) == (False, False, 0)
    assert [
        0 < seconds_left(redis, marker) <= 300 for marker in redis.keys("sidework:delivered:*")
    ] == [True]


def test_a_rollback_leaves_nothing(orm, job, redis):
    with orm.transaction() as options:
        handle = job.using(**options).enqueue(1)
        job.using(**options).enqueue_many([(2,), (3,)])
        with orm.app.batch(on_success=job.bind(4), **options) as batch:
            batch.add(job.bind(5))
        raise Rollback
    assert (redis.keys(), orm.count_outbox_rows()) == ([], 0)
    orm.sweeper().sweep()
    assert sorted(redis.keys()) == ["sidework:expiries", f"sidework:swept:{orm.table.name()}"]
    with pytest.raises(sidework.Error, match="has not committed"):
        handle.status()


def test_any_nesting_of_savepoints_keeps_just_what_was_committed(orm, job, redis):
    chance, numbers, expected = random.Random(8), iter(range(10**6)), []

    def fill(job, depth):
        kept = []
        for _ in range(chance.randrange(5)):
            if depth == 3 or chance.random() < 0.5:
                job.enqueue(number := next(numbers))
                kept.append(number)
                continue
            with orm.savepoint():
                inner = fill(job, depth + 1)
                if chance.random() < 0.5:
                    raise Rollback
                kept += inner
            assert queued_values(redis) == expected
        return kept

    for _ in range(25):
        with orm.transaction() as options:
            kept = fill(job.using(**options), 0)
            if chance.random() < 0.3:
                raise Rollback
            expected += kept
        assert (queued_values(redis), orm.count_outbox_rows()) == (expected, 0)
    assert len(expected) > 20


@on_sqlite
def test_outside_a_transaction_no_database_is_needed(orm, job, redis):
    with closing(
        type(orm)(type(orm.database)("/nonexistent/db"), orm.app.producer.store.address.url)
    ) as broken:
        assert define_echo_job(broken.app).enqueue(1).duplicate is False
    assert queued_values(redis) == [1]


@on_sqlite
def test_a_job_can_stay_out_of_the_transaction(orm, job, redis):
    with orm.transaction() as options:
        orm.app.enqueue_all([job.using(**options).bind(1), job.using(transactional=False).bind(2)])
        assert queued_values(redis) == [2]
        raise Rollback
    assert queued_values(redis) == [2]


def test_bulk_enqueues_take_a_row_for_each_chunk(orm, job, redis):
    with without_delivery(), orm.transaction() as options:
        assert job.using(**options).enqueue_many((number,) for number in range(2500)) == 2500
        assert (
            orm.app.enqueue_all(job.using(**options).bind(number) for number in range(2500, 2600))
            == 100
        )
    assert orm.count_outbox_rows() == 4
    orm.sweeper().sweep()
    assert (queued_values(redis), orm.count_outbox_rows()) == (list(range(2600)), 0)


@on_sqlite
@pytest.mark.parametrize("swept", [False, True])
def test_batches_and_chains_wait_for_the_commit(orm, redis, swept):
    app, seen = orm.app, []
    job = app.job(name="job")(lambda value: seen.append(value))
    with without_delivery() if swept else nullcontext(), orm.transaction() as options:
        with app.batch(on_success=job.bind("done"), **options) as batch:
            for number in range(60):
                batch.add(job.bind(number))
            batch.add_many(job, [(60,), (61,)])
            app.chain(job.bind(62), job.bind(63)).enqueue()
        chain = app.chain(job.using(**options).bind("first"), job.bind("second")).enqueue()
        assert redis.keys() == []
        for question in (batch.status, chain.cancel):
            with pytest.raises(sidework.Error, match="has not committed"):
                question()
    sidework.Worker(app, burst=True, concurrency=1).run()
    assert [each for each in seen if each not in ("first", "second")] == [*range(64), "done"]
    assert seen.index("first") < seen.index("second")
    assert (batch.status().state, chain.status().state) == ("succeeded", "succeeded")


def test_a_batch_does_not_end_ahead_of_members_that_its_block_has_left_in_the_outbox(django):
    app, seen = django.app, []
    job = app.job(name="job")(lambda value: seen.append(value))
    with app.batch(on_success=job.bind("done")) as batch, without_delivery(), django.transaction():
        batch.add(job.bind("member"))
    assert (batch.status().state, batch.status().total) == ("running", 0)
    assert "outbox" in app.admin.why(batch.id)
    sidework.Worker(app, burst=True).run()
    assert (seen, batch.status().state) == (["member", "done"], "succeeded")


@on_sqlite
@pytest.mark.parametrize(
    "outcome", ["delivered", "left behind", "left by a failed attempt", "rolled back"]
)
@pytest.mark.parametrize("what", ["job", "rows", "chain"])
def test_a_batch_waits_for_what_its_members_add_in_a_transaction(
    orm, redis, monkeypatch, outcome, what
):
    app, seen, sweep = orm.app, [], outbox.Sweeper.sweep
    job = app.job(name="job")(lambda value: seen.append(value))
    monkeypatch.setattr(outbox.Sweeper, "sweep", lambda self: None)

    @app.job(name="parent", backoff=lambda attempt, error: 0)
    def parent():
        if sidework.current().attempt > 1:
            return  # It finds its work committed.
        with (
            without_delivery() if "left" in outcome else nullcontext(),
            orm.transaction() as options,
        ):
            batch, child = sidework.current().batch, job.using(**options)
            if what == "rows":
                batch.add_many(child, [("child",)])
            else:
                batch.add(
                    app.chain(child.bind("child")) if what == "chain" else child.bind("child")
                )
            if outcome == "rolled back":
                raise Rollback
        assert outcome != "left by a failed attempt"

    with app.batch(on_success=job.bind("done")) as batch:
        batch.add(parent.bind())
    sidework.Worker(app, burst=True).run()
    if outcome != "delivered":
        assert (seen, batch.status().state) == ([], "running")
        sweep(orm.sweeper())
        sidework.Worker(app, burst=True).run()
    assert seen == ["child"] * (outcome != "rolled back") + ["done"]
    assert leftovers(redis) == []


@on_sqlite
def test_a_sweep_does_not_release_a_batch_whose_member_is_still_in_its_transaction(orm, redis):
    app, seen = orm.app, []
    job = app.job(name="job")(lambda value: seen.append(value))

    @app.job(name="parent")
    def parent():
        with orm.transaction() as options:
            sidework.current().batch.add(job.using(**options).bind("child"))
            redis.sadd("sidework:unswept", batch.id)  # As after an earlier hold.
            seen.append(
                app.producer.store.run(
                    batches.stale_holds(app.producer.store.keys, orm.table.name())
                )
            )

    with app.batch(on_success=job.bind("done")) as batch:
        batch.add(parent.bind())
    sidework.Worker(app, burst=True).run()
    assert (seen, leftovers(redis)) == ([{}, "child", "done"], [])


def test_adding_to_a_batch_that_has_ended_fails_before_the_commit(django):
    with django.app.batch() as batch:
        pass
    with django.transaction(), pytest.raises(sidework.Error, match="not open"):
        batch.add(define_echo_job(django.app).bind())
    assert django.count_outbox_rows() == 0


@on_sqlite
def test_a_member_cannot_leave_the_transaction_of_its_batch(orm, job):
    with (
        orm.transaction() as options,
        orm.app.batch(**options) as batch,
        pytest.raises(sidework.ArgumentError, match="same transaction as its batch"),
    ):
        batch.add(job.using(transactional=False).bind())


@on_sqlite
def test_a_duplicate_is_known_after_the_commit_even_if_a_worker_was_quicker(
    orm, redis, monkeypatch
):
    job = define_echo_job(orm.app, unique=True)
    holder, committed = job.enqueue(1), outbox.OutboxTransaction.committed
    for quicker in (False, True):
        if quicker:
            monkeypatch.setattr(
                outbox.OutboxTransaction,
                "committed",
                lambda *args: orm.sweeper().sweep() or committed(*args),
            )
        with orm.transaction() as options:
            same, other = job.using(**options).enqueue(1), job.using(**options).enqueue(2 + quicker)
        assert (same.duplicate, same.id, other.duplicate) == (True, holder.id, False)
    assert (queued_values(redis), redis.zcard("dead")) == ([1, 2, 3], 0)


@on_sqlite
def test_a_job_that_redis_refuses_after_the_commit_goes_to_dead(orm, job, redis):
    redis.set("queue:broken", "no list")
    with orm.transaction() as options:
        handle = job.using(queue="broken", keep_result=60, **options).enqueue(1)
        job.using(**options).enqueue(2)
    with pytest.raises(sidework.JobFailed, match="refused the queue broken"):
        handle.result(1)
    assert (queued_values(redis), redis.zcard("dead"), orm.count_outbox_rows()) == ([2], 1, 0)


@on_sqlite
def test_delay_and_expiry_count_from_the_call(orm, job, redis, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch, without_delivery(), orm.transaction() as options:
        patch.setattr(time, "time", lambda: now - 100)
        job.using(delay=300, expires=500, **options).enqueue(1)
    orm.sweeper().sweep()
    ((raw, due),) = redis.zrange("schedule", 0, -1, withscores=True)
    assert (due - now, json.loads(raw)["expires_at"] - now) == pytest.approx((200, 400), abs=1)


@on_sqlite
@pytest.mark.parametrize("swept", [False, True])
def test_rows_are_read_a_few_megabytes_at_a_time(orm, job, redis, monkeypatch, swept):
    pages, read = [], type(orm.table).read
    monkeypatch.setattr(
        type(orm.table), "read", lambda table, ids: pages.append(len(ids)) or read(table, ids)
    )
    with without_delivery() if swept else nullcontext(), orm.transaction() as options:
        for size in (1, 1_500_000, 1_500_000, 1_500_000, 5_000_000, 1):
            job.using(**options).enqueue("x" * size)
    orm.sweeper().sweep()
    assert (pages, redis.llen("queue:default")) == ([3, 1, 1, 1], 6)


def test_a_row_that_release_0_1_0_wrote_is_delivered(orm, redis):
    body = (
        b"\x83\xa7written\xcbA\xda\xce\xef\x118\xfe\xda\xa5shard\x00\xa7entries\x91\x92\xc4\x13"
        b'{"queue":"default"}\xc4\x99{"jid":"aaaaaaaaaaaaaaaaaaaaaaaa","queue":"default","class":"job",'
        b'"retry":true,"created_at":1799076932.890541,"enqueued_at":1799076932.890541,"args":[1]}'
    )
    orm.table.insert("0" * 40, body)
    orm.sweeper().sweep()
    assert (queued_values(redis), orm.count_outbox_rows()) == ([1], 0)


def test_with_redis_down_the_commit_succeeds_and_a_worker_delivers(orm, job, server, redis, caplog):
    server.stop()
    with orm.transaction() as options:
        handle = job.using(keep_result=60, **options).enqueue(1)
    assert orm.count_outbox_rows() == 1
    assert "stay in the outbox" in caplog.text
    with pytest.raises(sidework.Error, match="left in the outbox"):
        _ = handle.duplicate
    server.start()
    sidework.Worker(orm.app, burst=True).run()
    assert (handle.result(0), orm.count_outbox_rows()) == (1, 0)


KILLED = """
import os, signal, sys
from sidework.contrib import outbox
from sidework.storage import outbox as storage
from tests.contrib import orms

name, host, url, moment = sys.argv[2:]
orm = getattr(orms, sys.argv[1])(orms.Database(name, host), url)
victim = (storage, "deliver") if moment == "before the push" else (type(orm.table), "delete")
setattr(*victim, lambda *args: os.kill(os.getpid(), signal.SIGKILL))
with orm.transaction() as options:
    orm.app.push("job", [1], **options)
"""


@pytest.mark.parametrize("moment", ["before the push", "after the push"])
def test_the_job_of_a_killed_producer_runs_once(orm, project, redis, moment, quick_sweeps):
    seen, database = [], orm.database
    orm.app.job(name="job")(lambda value: seen.append(value))
    argv = [type(orm).__name__, database.name, database.host, project.url, moment]
    producer = project.spawn(
        sys.executable, "-c", KILLED, *argv, env={"PYTHONPATH": str(Path(__file__).parents[2])}
    )
    assert producer.wait(60) == -signal.SIGKILL
    assert (orm.count_outbox_rows(), len(queued_values(redis))) == (1, moment == "after the push")
    # The marker has to outlast the row, however long the workers stay away.
    assert all(
        seconds_left(redis, marker) > 29 * 86400 for marker in redis.keys("sidework:delivered:*")
    )
    sidework.Worker(orm.app, burst=True).run()
    assert (seen, orm.count_outbox_rows()) == ([1], 0)


def test_racing_sweepers_and_committers_make_no_doubles(orm, job, redis):
    with without_delivery(), orm.transaction() as options:
        for number in range(200):
            job.using(**options).enqueue(number)
    start, done = threading.Barrier(3), threading.Event()

    def sweep():
        start.wait()
        while not done.wait(0.005):
            orm.sweeper().sweep()
        orm.table.release()

    with ThreadPoolExecutor() as threads:
        sweepers = [threads.submit(sweep) for _ in range(2)]
        start.wait()
        try:
            for number in range(200, 240):
                with orm.transaction() as options:
                    job.using(queue="live", **options).enqueue(number)
            wait_until(lambda: orm.count_outbox_rows() == 0)
        finally:
            done.set()
    assert [sweeper.result() for sweeper in sweepers] == [None, None]
    assert queued_values(redis) + queued_values(redis, "live") == list(range(240))


@on_sqlite
def test_a_row_that_was_read_too_long_ago_is_read_again(orm, job, redis, monkeypatch):
    with without_delivery(), orm.transaction() as options:
        job.using(**options).enqueue(1)
    read, clock = orm.table.read, time.monotonic

    def read_and_stall(ids):
        rows = read(ids)
        monkeypatch.setattr(orm.table, "read", read)
        orm.sweeper().sweep()
        redis.delete(*redis.keys("sidework:delivered:*"))
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 600)
        return rows

    monkeypatch.setattr(orm.table, "read", read_and_stall)
    orm.sweeper().sweep()
    assert queued_values(redis) == [1]


@pytest.mark.parametrize("kind", [DjangoOrm, SqlalchemyOrm])
def test_a_worker_is_quiet_until_the_table_exists_and_then_sweeps(
    kind, database, server, quick_sweeps, caplog, monkeypatch
):
    with closing(kind(database, server.url)) as orm:
        job = define_echo_job(orm.app, keep_result=60)
        with sidework.Worker(orm.app):
            orm.migrate()
            monkeypatch.setattr(outbox.OutboxTransaction, "committed", lambda *args: None)
            with orm.transaction() as options:
                id = job.using(**options).enqueue(1).id
            wait_until(lambda: orm.app.handle(id).status() == "succeeded")
    assert [record.message for record in caplog.records if record.levelno > logging.INFO] == []
    assert "sidework-outbox" not in [thread.name for thread in threading.enumerate()]


@on_sqlite
def test_an_outage_of_the_database_is_logged_once(orm, quick_sweeps, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    tries, ids = [], orm.table.ids
    monkeypatch.setattr(
        orm.table,
        "ids",
        lambda limit: tries.append(1) or (ids(limit) if len(tries) > 3 else 1 / 0),
    )
    (sweeper := orm.sweeper()).start()
    wait_until(lambda: "swept again" in caplog.text)
    sweeper.stop()
    assert caplog.text.count("cannot be swept") == 1


@on_sqlite
def test_an_unreadable_row_holds_up_no_other(orm, job, redis, caplog):
    with sqlite3.connect(orm.database.name) as direct:
        direct.execute("INSERT INTO sidework_outbox VALUES ('0', x'c1')")
    direct.close()
    with without_delivery(), orm.transaction() as options:
        job.using(**options).enqueue(1)
    orm.sweeper().sweep()
    assert (queued_values(redis), orm.count_outbox_rows(), caplog.text.count("cannot be read")) == (
        [1],
        1,
        1,
    )


@on_sqlite
def test_on_a_cluster_each_try_of_a_row_goes_to_the_same_shards(database):
    with ClusterGroup() as group, closing(SqlalchemyOrm(database, group.url)) as orm:
        orm.migrate()
        plain, unique = (
            define_echo_job(orm.app),
            define_echo_job(orm.app, name="unique", unique=sidework.Unique(until="started")),
        )
        with failing(type(orm.table), "delete"), orm.transaction() as options:
            for number in range(20):
                orm.app.enqueue_all(
                    [plain.using(**options).bind(number), unique.using(**options).bind(20 + number)]
                )
        with closing(SqlalchemyOrm(database, group.url)) as other:
            other.sweeper().sweep()
        queues = group.keys("*queue:default")
        found = [
            raw for key in queues for raw in group.client(group.primary(key)).lrange(key, 0, -1)
        ]
        assert sorted(json.loads(raw)["args"][0] for raw in found) == list(range(40))
        assert (len(queues) > 3, orm.count_outbox_rows()) == (True, 0)


@on_sqlite
def test_the_recorder_of_an_apps_own_tests_sees_committed_jobs_only(orm, job):
    with Jobs(orm.app) as jobs:
        with orm.transaction() as options:
            job.using(delay=60, **options).enqueue(1)
            with orm.savepoint():
                job.using(**options).enqueue(2)
                raise Rollback
            jobs.assert_not_enqueued()
        assert jobs.assert_enqueued(job).args == (1,)
    assert orm.count_outbox_rows() == 0


@on_sqlite
def test_under_the_recorder_a_member_adds_members_in_a_transaction(orm, job, caplog):
    @orm.app.job(name="parent")
    def parent():
        with orm.transaction() as options:
            sidework.current().batch.add(job.using(**options).bind("child"))

    with Jobs(orm.app) as jobs:
        with orm.app.batch(on_success=job.bind("done")) as batch:
            batch.add(parent.bind())
        assert [each.result for each in jobs.drain()] == [None, "child", "done"]
    assert [record.message for record in caplog.records if record.levelno > logging.INFO] == []
