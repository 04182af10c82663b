"""Jobs in the transactions of several Django databases, with and without the outbox's table."""

import random
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, permutations

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.management import call_command
from django.db import connections, transaction
from django.test import TestCase

import sidework
from sidework.contrib.django.tables import Table
from sidework.contrib.outbox import Sweeper
from sidework.testing import Jobs
from tests.contrib.orms import Database, DjangoOrm, Rollback
from tests.contrib.outbox_helpers import define_echo_job, failing, queued_values, without_delivery

LISTED = ["default", "orders"]
ALIASES = [*LISTED, "unlisted"]


@pytest.fixture
def app(server, tmp_path, monkeypatch):
    for alias in ALIASES[1:]:
        given = connections.settings["default"] | Database(str(tmp_path / alias)).settings()
        monkeypatch.setitem(connections.settings, alias, given)
    with closing(
        DjangoOrm(Database(str(tmp_path / "default")), server.url, DATABASES=LISTED)
    ) as orm:
        for alias in LISTED:
            call_command("migrate", "sidework", database=alias, verbosity=0)
        yield orm.app
        for alias in ALIASES[1:]:
            connections[alias].close()
            del connections[alias]


@contextmanager
def atomic(alias="default"):
    with suppress(Rollback), transaction.atomic(using=alias):
        yield


@contextmanager
def savepoint(alias):
    id = transaction.savepoint(alias)
    try:
        yield
    except Rollback:
        transaction.savepoint_rollback(id, alias)


def sweep(app):
    for alias in LISTED:
        Sweeper(app.producer.store, Table(alias)).sweep()


@contextmanager
def in_test_case():
    case = type("Case", (TestCase,), {"databases": set(ALIASES)})
    blocks = case._enter_atomics()
    try:
        yield
    finally:
        case._rollback_atomics(blocks)


def fill(job, chance, numbers, depth=0):
    """Enqueue in random blocks. Returns the arguments of the jobs that no rollback has undone."""
    kept = []
    for _ in range(chance.randrange(1, 4)):
        if depth == 4 or (depth and chance.random() < 0.4):
            job.enqueue(number := next(numbers))
            kept.append(number)
            continue
        alias = chance.choice(ALIASES)
        manual = len(connections[alias].atomic_blocks) > 1 and chance.random() < 0.5
        with savepoint(alias) if manual else atomic(alias):
            inner = fill(job, chance, numbers, depth + 1)
            if chance.random() < 0.25:
                raise Rollback
            kept += inner
    return kept


def test_any_nesting_keeps_just_the_jobs_whose_transactions_all_commit(app, redis):
    job, chance, numbers, expected = define_echo_job(app), random.Random(1), count(), []
    for _ in range(20):
        expected += fill(job, chance, numbers)
        assert queued_values(redis) == expected
    assert len(expected) > 50
    assert [Table(alias).ids(1) for alias in LISTED] == [{}, {}]


@pytest.mark.parametrize(("outer", "inner"), list(permutations(ALIASES, 2)))
def test_batches_chains_and_bulk_enqueues_wait_for_both_commits(app, redis, outer, inner):
    job = define_echo_job(app)
    for rolled_back in (inner, outer, None):
        with atomic(outer):
            with atomic(inner):
                handle = job.enqueue(0)
                job.enqueue_many([(1,), (2,)])
                with app.batch(on_success=job.bind("done")) as batch:
                    batch.add(job.bind(3))
                app.chain(job.bind(4), job.bind("second")).enqueue()
                if rolled_back == inner:
                    raise Rollback
            assert redis.keys() == []
            with pytest.raises(sidework.Error, match="has not committed"):
                handle.status()
            if rolled_back == outer:
                raise Rollback
        assert queued_values(redis) == ([] if rolled_back else [0, 1, 2, 3, 4])
    assert (handle.duplicate, batch.status().total) == (False, 1)


@pytest.mark.parametrize(("outer", "inner"), list(permutations(ALIASES, 2)))
def test_a_batch_waits_for_members_that_no_commit_could_deliver(app, outer, inner):
    seen = []
    job = app.job(name="job")(lambda value: seen.append(value))
    with app.batch(on_success=job.bind("done")) as batch:
        with atomic(outer), atomic(inner):
            batch.add(job.bind("rolled back"))
            raise Rollback
        with without_delivery(), atomic(outer), atomic(inner):
            batch.add(job.bind("member"))
    assert batch.status().state == "running"
    for _ in range(2):  # A hold is released by the first sweep after the last member.
        sweep(app)
        sidework.Worker(app, burst=True).run()
    assert seen == ["member", "done"]


def test_the_row_is_in_the_last_transaction_so_a_crash_after_its_commit_loses_nothing(app, redis):
    with atomic("orders"):
        with atomic("default"), atomic("unlisted"):
            define_echo_job(app).enqueue(1)
        connections["orders"].run_on_commit.clear()  # As if the process died at the commit.
    assert queued_values(redis) == []
    sweep(app)
    assert queued_values(redis) == [1]


@pytest.mark.parametrize("aliases", [["unlisted"], ["default", "orders"]])
def test_a_failing_commit_hook_of_the_project_loses_no_job(app, redis, aliases):
    with ExitStack() as outer:
        for alias in aliases[:-1]:
            outer.enter_context(atomic(alias))
        with pytest.raises(ZeroDivisionError), atomic(aliases[-1]):
            transaction.on_commit(lambda: 1 / 0, aliases[-1])
            define_echo_job(app).enqueue(1)
    assert queued_values(redis) == [1]


def test_with_redis_down_the_jobs_of_an_unlisted_database_go_to_a_listed_one(app, server, redis):
    job = define_echo_job(app)
    server.stop()
    with atomic("unlisted"):
        job.enqueue(1), job.enqueue(2)
    server.start()
    sweep(app)
    assert queued_values(redis) == [1, 2]
    unavailable = pytest.raises(sidework.Unavailable, match="'unlisted' has committed")
    with unavailable, without_delivery(), failing(Table, "insert"), atomic("unlisted"):
        job.enqueue(3)


def test_a_commit_that_cannot_be_seen_is_refused(app, redis):
    job = define_echo_job(app)
    transaction.set_autocommit(False, "unlisted")
    with pytest.raises(sidework.Error, match=r"Autocommit is off for 'unlisted'.*List it"):
        job.enqueue(1)
    job.using(transactional=False).enqueue(2)
    assert queued_values(redis) == [2]


def test_a_task_is_announced_after_the_last_commit(app):
    from sidework.contrib.django.api import signals
    from tests.contrib import tasks

    heard = []

    def listen(task_result, **_):
        heard.append(task_result.task.get_result(task_result.id).args)

    signals.task_enqueued.connect(listen)
    for number in (1, 2):
        with atomic("unlisted"):
            with atomic("default"):
                tasks.echo.enqueue(number)
                if number == 1:
                    raise Rollback
            assert heard == []
    signals.task_enqueued.disconnect(listen)
    assert heard == [[2]]


def test_in_a_test_case_the_end_of_a_block_counts_as_its_commit(app):
    job, chance, numbers, expected = define_echo_job(app), random.Random(2), count(), []
    with in_test_case(), Jobs(app) as jobs:
        for _ in range(10):
            expected += fill(job, chance, numbers)
            assert sorted(each.args[0] for each in jobs.enqueued()) == expected
        with pytest.raises(AssertionError):
            jobs.assert_not_enqueued()


@pytest.mark.parametrize("how", ["enqueue", "on_commit"])
def test_in_a_test_case_a_job_can_enqueue_itself_in_its_own_block(app, how, caplog):
    @app.job(name="countdown")
    def countdown(left: int):
        with atomic():
            if left and how == "enqueue":
                countdown.enqueue(left - 1)
            elif left:
                transaction.on_commit(lambda: countdown.enqueue(left - 1))
        return connections["default"].in_atomic_block

    with in_test_case(), Jobs(app) as jobs, failing(Sweeper, "start"):
        with atomic():
            countdown.enqueue(3)
        assert [(*each.args, each.result) for each in jobs.drain()] == [
            (left, True) for left in (3, 2, 1, 0)
        ]
    assert caplog.text == ""


def test_a_test_that_captures_commit_hooks_decides_when_they_run(app):
    with in_test_case(), Jobs(app) as jobs:
        with TestCase.captureOnCommitCallbacks(execute=True):
            with atomic():
                define_echo_job(app).enqueue(1)
            jobs.assert_not_enqueued()
        jobs.assert_enqueued()


def test_the_recorder_sees_a_commit_with_autocommit_off(app):
    with Jobs(app) as jobs:
        transaction.set_autocommit(False)
        define_echo_job(app).enqueue(1)
        transaction.commit()
        transaction.set_autocommit(True)
        jobs.assert_enqueued()


def test_an_async_test_case_sees_the_job_of_a_sync_view(app):
    job = define_echo_job(app)

    async def test(jobs):
        await sync_to_async(transaction.atomic(job.enqueue))(1)
        jobs.assert_enqueued(job)
        assert [each.result for each in await jobs.adrain()] == [1]

    with in_test_case(), Jobs(app) as jobs:
        async_to_sync(test)(jobs)
