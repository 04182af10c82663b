import sys
import threading
from collections import defaultdict

import pytest

from sidework import App, ArgumentError, Concurrency, Error, Snooze, current
from sidework.features.batches import scope
from tests.support import leftovers, wait_until


def counts(status):
    return status.state, status.total, status.succeeded, status.pending, status.dead, status.dropped


def test_callbacks_are_enqueued_once_after_every_member(harness):
    async def fill():
        async with harness.open_batch(
            harness.app.batch(**harness.batch_callbacks(), description="mail")
        ) as batch:
            await harness.acall(batch, "add", harness.blocking_job.bind("held"))
            assert (
                await harness.acall(
                    batch, "add_many", harness.recording_job, (("many",) for _ in range(2500))
                )
                == 2500
            )
            assert (await harness.acall(batch, "status")).state == "open"
        return batch

    harness.start_worker(), harness.start_worker()
    batch = harness.run_coroutine(fill())
    wait_until(lambda: batch.status().pending == 1)
    status = harness.call(batch, "status")
    assert counts(status) == ("running", 2501, 2500, 1, 0, 0)
    assert (status.description, status.progress) == ("mail", pytest.approx(2500 / 2501))
    harness.release()
    harness.finish_and_check_keys()
    assert sorted(harness.seen[2501:]) == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 2501, 2501, 0, 0, 0)


def test_members_that_finish_before_all_are_added_do_not_end_the_batch(sync_harness):
    sync_harness.start_worker()
    with sync_harness.app.batch(on_success=sync_harness.recording_job.bind("success")) as batch:
        batch.add(sync_harness.recording_job.bind("first"))
        wait_until(lambda: batch.status().succeeded)
        batch.add(sync_harness.recording_job.bind("second"))
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen == ["first", "second", "success"]


def test_an_empty_batch_succeeds(harness):
    status = harness.make_batch().status()
    harness.run_burst()
    assert (status.state, status.progress) == ("succeeded", 1)
    assert (sorted(harness.seen), leftovers(harness.redis)) == (["complete", "success"], [])


def test_members_add_members(harness):
    @harness.job
    async def crawl(depth: int):
        harness.seen.append(depth)
        for _ in range(2 * (depth < 4)):
            await harness.acall(current().batch, "add", crawl.bind(depth + 1))

    batch = harness.make_batch(crawl.bind(0))
    harness.run_burst()
    assert sorted(harness.seen[31:]) == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 31, 31, 0, 0, 0)


def test_a_callback_can_read_its_batch(harness):
    @harness.job
    async def report():
        harness.seen.append(
            (current().batch, counts(await harness.acall(current().callback_of, "status")))
        )

    harness.make_batch(
        harness.recording_job.bind("a"),
        harness.flaky_job.bind("b"),
        on_complete=report.bind(),
        on_dead=None,
    )
    harness.run_burst()
    assert harness.seen == ["a", (None, ("stalled", 2, 1, 0, 1, 0))]


def test_a_callback_keeps_its_options(sync_harness):
    sync_harness.make_batch(
        on_success=sync_harness.recording_job.using(queue="low").bind("a"),
        on_complete=sync_harness.recording_job.using(delay=600).bind("b"),
    )
    assert (
        sync_harness.count_jobs("queued", queue="low"),
        sync_harness.count_jobs("scheduled"),
    ) == (1, 1)


def test_dead_members_that_are_retried_and_succeed_complete_their_batch(harness):
    batch = harness.make_batch(harness.flaky_job.bind("a"), harness.flaky_job.bind("b"))
    harness.run_burst()
    assert sorted(harness.seen) == ["complete", "dead"]
    assert counts(batch.status()) == ("stalled", 2, 0, 0, 2, 0)
    harness.app.admin.jobs("dead").retry()
    assert counts(batch.status()) == ("running", 2, 0, 2, 0, 0)
    harness.run_burst()
    assert (sorted(harness.seen[2:]), leftovers(harness.redis)) == (["a", "b", "success"], [])


def test_a_dead_member_that_sidekiq_retries_completes_its_batch(sync_harness):
    sync_harness.make_batch(sync_harness.flaky_job.bind("a"))
    sync_harness.run_burst()
    sync_harness.redis.lpush("queue:default", sync_harness.redis.zpopmin("dead")[0][0])
    sync_harness.run_burst()
    assert (sync_harness.seen[2:], leftovers(sync_harness.redis)) == (["a", "success"], [])


def test_a_copy_of_a_member_does_not_count_twice(sync_harness):
    batch = sync_harness.make_batch(
        sync_harness.recording_job.bind("a"), sync_harness.recording_job.using(delay=600).bind("b")
    )
    sync_harness.redis.lpush("queue:default", sync_harness.redis.lindex("queue:default", 0))
    sync_harness.run_burst()
    assert (sync_harness.seen, counts(batch.status())) == (["a", "a"], ("running", 2, 1, 1, 0, 0))


@pytest.mark.parametrize("delay", [0, 0.02, 0.05])
def test_a_member_that_finishes_at_the_shutdown_deadline_counts_once(harness, delay):
    batch = harness.make_batch(*(harness.blocking_job.bind("member") for _ in range(10)))
    worker = harness.start_worker(timeout=0.02)
    harness.wait_for_counts(running=10)
    timer = threading.Timer(delay, harness.release)
    timer.start()
    worker.stop()
    timer.join()
    harness.run_burst()
    assert sorted(each for each in harness.seen if each != "member") == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 10, 10, 0, 0, 0)


@pytest.mark.parametrize("opened_in", ["block", "member"])
def test_a_batch_waits_for_one_within_it_and_for_its_callbacks(harness, opened_in):
    @harness.job
    async def split():
        async with harness.open_batch(
            harness.app.batch(on_success=harness.blocking_job.bind("inner success"))
        ) as inner:
            await harness.acall(inner, "add", harness.flaky_job.bind("inner"))
        async with harness.open_batch(harness.app.batch(detached=True)) as apart:
            await harness.acall(apart, "add", harness.blocking_job.bind("detached"))

    async def fill():
        async with harness.open_batch(harness.app.batch(**harness.batch_callbacks())) as outer:
            if opened_in == "member":
                await harness.acall(outer, "add", split.bind())
            else:
                await split() if harness.is_async else split()
        return outer

    outer = harness.run_coroutine(fill())
    harness.start_worker()
    harness.wait_until_seen("dead", "complete", "detached")
    assert outer.status().state == "stalled"
    harness.app.admin.jobs("dead").retry()
    harness.wait_until_seen("inner success")
    assert outer.status().state == "running"
    harness.release("inner success")
    harness.wait_until_seen("success")
    harness.release()
    harness.finish_and_check_keys()
    assert harness.seen[3:] == ["inner", "inner success", "success"]


def test_a_job_does_not_nest_its_batch_in_the_block_that_its_worker_was_started_in(sync_harness):
    @sync_harness.job
    async def opens():
        with sync_harness.app.batch() as inner:
            sync_harness.seen.append(inner.status().parent)

    with sync_harness.app.batch():
        opens.enqueue()
        sync_harness.run_burst()
    assert sync_harness.seen == [None]


@pytest.mark.parametrize("detached", [False, True])
def test_endless_nesting_is_refused_with_a_hint(sync_harness, detached):
    @sync_harness.job(retry=0)
    async def again(n: int):
        sync_harness.seen.append(n)
        if n < 120:
            sync_harness.app.chain(again.bind(n + 1), detached=detached).enqueue()

    again.enqueue(0)
    sync_harness.run_burst()
    assert max(sync_harness.seen) == (120 if detached else 100)
    assert sync_harness.count_jobs("dead", error="detached=True") == (not detached)
    sync_harness.app.admin.jobs("dead").delete()
    assert leftovers(sync_harness.redis) == []


def test_cancel_ends_every_member_wherever_it_is_and_fires_nothing(harness):
    @harness.job(backoff=lambda attempt, error: 600)
    async def failing():
        raise ValueError

    @harness.job(limit=Concurrency(1))
    async def limited():
        await harness.record_and_block("limited")

    later = harness.recording_job.using(delay=600)
    inner = harness.app.chain(
        [later.bind("inner"), harness.blocking_job.bind("inner running")],
        harness.recording_job.bind("next"),
    )
    queued = harness.recording_job.using(queue="other").bind("queued")
    batch = harness.make_batch(
        failing.bind(), limited.bind(), limited.bind(), later.bind("later"), inner, queued
    )
    bystander = later.enqueue("bystander")
    harness.start_worker(queues=["default"])
    harness.wait_for_counts(retry=1, waiting=1, running=2, scheduled=3)
    harness.wait_until_seen("limited", "inner running")
    harness.call(batch, "cancel")
    assert batch.status().state == "cancelled"
    harness.wait_for_counts(retry=0, waiting=0, running=0, scheduled=1)
    assert bystander.cancel() == "cancelled"
    harness.start_worker(queues=["other"])
    harness.finish_and_check_keys()
    assert len(harness.seen) == 2
    assert counts(batch.status()) == ("cancelled", 6, 0, 0, 0, 6)
    with pytest.raises(Error, match="has been cancelled"):
        batch.add(queued)


def test_a_member_can_cancel_its_batch(harness):
    @harness.job
    async def found():
        await harness.acall(current().batch, "cancel")
        raise Snooze(600)

    harness.make_batch(harness.recording_job.using(delay=600).bind("later"), found.bind())
    harness.run_burst()
    assert (harness.seen, leftovers(harness.redis)) == ([], [])


def test_cancelling_a_batch_that_has_ended_changes_nothing(sync_harness):
    batch = sync_harness.make_batch()
    batch.cancel()
    assert batch.status().state == "succeeded"


def test_a_producer_that_fails_fires_no_callback_and_leaves_nothing(harness):
    batch = harness.app.batch(**harness.batch_callbacks())

    async def fill():
        async with harness.open_batch(batch):
            await harness.acall(batch, "add", harness.flaky_job.bind("a"))
            harness.wait_for_counts(dead=1)
            await harness.acall(batch, "add", harness.recording_job.bind("member"))
            raise KeyError

    harness.start_worker()
    with pytest.raises(KeyError):
        harness.run_coroutine(fill())
    harness.app.admin.jobs("dead").delete()
    harness.finish_and_check_keys()
    assert (harness.seen, batch.status().state) == (["member"], "abandoned")


def test_on_dead_waits_for_the_end_of_the_block(sync_harness):
    sync_harness.start_worker()
    with sync_harness.app.batch(on_dead=sync_harness.recording_job.bind("dead")) as batch:
        batch.add(sync_harness.flaky_job.bind("a"))
        sync_harness.wait_for_counts(dead=1)
        batch.add(sync_harness.blocking_job.bind("member"))
        sync_harness.wait_until_seen("member")
        assert sync_harness.seen == ["member"]
    sync_harness.wait_until_seen("dead")


def test_a_callback_or_stage_that_cannot_be_stored_leaves_nothing(sync_harness):
    sync_harness.app.producer.max_payload = 1000
    big = sync_harness.recording_job.bind("x" * 1000)
    for attempt in (
        lambda: sync_harness.make_batch(on_dead=big),
        sync_harness.app.chain(sync_harness.recording_job.bind("a"), big).enqueue,
    ):
        with pytest.raises(ArgumentError, match="over the limit"):
            attempt()
        assert leftovers(sync_harness.redis) == []


def test_a_producer_that_dies_fires_no_callback_and_leaves_nothing_for_ever(sync_harness, project):
    project.write(
        """
        with app.batch(on_complete=app.bind("recording_job", ["complete"])) as batch:
            batch.add(app.bind("recording_job", ["member"]))
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        load=False,
    )
    project.spawn(sys.executable, "jobs.py").wait()
    (timer,) = sync_harness.redis.zrange("sidework:timers", 0, -1)
    sync_harness.redis.zincrby("sidework:timers", -3600, timer)
    sync_harness.run_burst()
    assert (sync_harness.seen, leftovers(sync_harness.redis)) == (["member"], [])


def test_a_producer_that_was_considered_dead_is_told(sync_harness):
    with (
        pytest.raises(Error, match="given up on"),
        sync_harness.app.batch(**sync_harness.batch_callbacks()) as batch,
    ):
        sync_harness.redis.zincrby("sidework:timers", -3600, f"batch {batch.id}")
        sync_harness.run_burst()
        with pytest.raises(Error, match="given up on"):
            batch.add(sync_harness.recording_job.bind("late"))
    assert leftovers(sync_harness.redis) == []


def test_a_producer_that_adds_nothing_for_long_is_not_considered_dead(harness, monkeypatch):
    monkeypatch.setattr(scope, "RENEW_EVERY", 0.01)
    monkeypatch.setattr(scope, "_renewers", defaultdict(scope._Renewer))

    before = set(threading.enumerate())

    async def fill():
        async with harness.open_batch(
            harness.app.batch(on_success=harness.recording_job.bind("success"))
        ) as batch:
            aged = harness.redis.zincrby("sidework:timers", -3600, timer := f"batch {batch.id}")
            wait_until(lambda: harness.redis.zscore("sidework:timers", timer) > aged + 3000)

    harness.run_coroutine(fill())
    wait_until(
        lambda: (
            "sidework-batches"
            not in [thread.name for thread in set(threading.enumerate()) - before]
        )
    )
    harness.run_burst()
    assert (harness.seen, leftovers(harness.redis)) == (["success"], [])


def test_what_a_member_left_open_does_not_hold_its_batch(sync_harness):
    @sync_harness.job
    async def split():
        inner = sync_harness.app.batch(
            on_success=sync_harness.recording_job.bind("inner")
        ).__enter__()
        sync_harness.fail_once()
        inner.__exit__(None)

    batch = sync_harness.make_batch(split.bind())
    sync_harness.run_burst()
    assert (sorted(sync_harness.seen), leftovers(sync_harness.redis)) == (
        ["complete", "inner", "success"],
        [],
    )
    assert counts(batch.status()) == ("succeeded", 3, 3, 0, 0, 0)


def test_a_batch_that_outlives_its_abandoned_parent_still_runs_its_callback(sync_harness):
    with pytest.raises(KeyError), sync_harness.app.batch():
        sync_harness.make_batch(sync_harness.flaky_job.bind("a"), on_dead=None, on_complete=None)
        raise KeyError
    sync_harness.run_burst()
    sync_harness.app.admin.jobs("dead").retry()
    sync_harness.run_burst()
    assert (sync_harness.seen, leftovers(sync_harness.redis)) == (["a", "success"], [])


def test_a_mistake_is_named_where_it_is_made(sync_harness):
    app, call, other = sync_harness.app, sync_harness.recording_job.bind("a"), App()
    ended = sync_harness.make_batch(on_success=None, on_complete=None)
    for attempt, message in [
        (lambda: app.batch().add(call), "not open"),
        (lambda: ended.add(call), "not open"),
        (lambda: ended.add(app.chain(call)), "not open"),
        (ended.__enter__, "opened already"),
        (lambda: ended.add(sync_harness.recording_job), r"job\.bind"),
        (lambda: ended.add_many(call, []), "takes a job"),
        (lambda: app.batch(on_success=sync_harness.recording_job), r"job\.bind"),
        (lambda: ended.add(other.bind("job")), "another App"),
        (lambda: ended.add(other.chain(other.bind("job"))), "another App"),
        (lambda: ended.add_many(other.job(print), [()]), "another App"),
    ]:
        with pytest.raises(Error, match=message):
            attempt()
    assert leftovers(sync_harness.redis) == []
