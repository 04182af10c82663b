import sys
import threading
from collections import defaultdict

import pytest

from sidework import App, ArgumentError, Concurrency, Error, Snooze, current
from sidework.features.batches import scope
from tests.support import wait_until


def counts(status):
    return status.state, status.total, status.succeeded, status.pending, status.dead, status.dropped


def test_callbacks_are_enqueued_once_after_every_member(rig):
    async def fill():
        async with rig.opened(rig.app.batch(**rig.callbacks(), description="mail")) as batch:
            await rig.do(batch, "add", rig.held.bind("held"))
            assert (
                await rig.do(batch, "add_many", rig.note, (("many",) for _ in range(2500))) == 2500
            )
            assert (await rig.do(batch, "status")).state == "open"
        return batch

    rig.start(), rig.start()
    batch = rig.run(fill())
    wait_until(lambda: batch.status().pending == 1)
    status = rig.call(batch, "status")
    assert counts(status) == ("running", 2501, 2500, 1, 0, 0)
    assert (status.description, status.progress) == ("mail", pytest.approx(2500 / 2501))
    rig.release()
    rig.finish()
    assert sorted(rig.seen[2501:]) == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 2501, 2501, 0, 0, 0)


def test_members_that_finish_before_all_are_added_do_not_end_the_batch(sync):
    sync.start()
    with sync.app.batch(on_success=sync.note.bind("success")) as batch:
        batch.add(sync.note.bind("first"))
        wait_until(lambda: batch.status().succeeded)
        batch.add(sync.note.bind("second"))
    sync.finish()
    assert sync.seen == ["first", "second", "success"]


def test_an_empty_batch_succeeds(rig):
    status = rig.batch().status()
    rig.burst()
    assert (status.state, status.progress) == ("succeeded", 1)
    assert (sorted(rig.seen), rig.leftovers()) == (["complete", "success"], [])


def test_members_add_members(rig):
    @rig.job
    async def crawl(depth: int):
        rig.seen.append(depth)
        for _ in range(2 * (depth < 4)):
            await rig.do(current().batch, "add", crawl.bind(depth + 1))

    batch = rig.batch(crawl.bind(0))
    rig.burst()
    assert sorted(rig.seen[31:]) == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 31, 31, 0, 0, 0)


def test_a_callback_can_read_its_batch(rig):
    @rig.job
    async def report():
        rig.seen.append((current().batch, counts(await rig.do(current().callback_of, "status"))))

    rig.batch(rig.note.bind("a"), rig.fails_once.bind("b"), on_complete=report.bind(), on_dead=None)
    rig.burst()
    assert rig.seen == ["a", (None, ("stalled", 2, 1, 0, 1, 0))]


def test_a_callback_keeps_its_options(sync):
    sync.batch(
        on_success=sync.note.using(queue="low").bind("a"),
        on_complete=sync.note.using(delay=600).bind("b"),
    )
    assert (sync.count("queued", queue="low"), sync.count("scheduled")) == (1, 1)


def test_dead_members_that_are_retried_and_succeed_complete_their_batch(rig):
    batch = rig.batch(rig.fails_once.bind("a"), rig.fails_once.bind("b"))
    rig.burst()
    assert sorted(rig.seen) == ["complete", "dead"]
    assert counts(batch.status()) == ("stalled", 2, 0, 0, 2, 0)
    rig.app.admin.jobs("dead").retry()
    assert counts(batch.status()) == ("running", 2, 0, 2, 0, 0)
    rig.burst()
    assert (sorted(rig.seen[2:]), rig.leftovers()) == (["a", "b", "success"], [])


def test_a_dead_member_that_sidekiq_retries_completes_its_batch(sync):
    sync.batch(sync.fails_once.bind("a"))
    sync.burst()
    sync.redis.lpush("queue:default", sync.redis.zpopmin("dead")[0][0])
    sync.burst()
    assert (sync.seen[2:], sync.leftovers()) == (["a", "success"], [])


def test_a_copy_of_a_member_does_not_count_twice(sync):
    batch = sync.batch(sync.note.bind("a"), sync.note.using(delay=600).bind("b"))
    sync.redis.lpush("queue:default", sync.redis.lindex("queue:default", 0))
    sync.burst()
    assert (sync.seen, counts(batch.status())) == (["a", "a"], ("running", 2, 1, 1, 0, 0))


@pytest.mark.parametrize("delay", [0, 0.02, 0.05])
def test_a_member_that_finishes_at_the_shutdown_deadline_counts_once(rig, delay):
    batch = rig.batch(*(rig.held.bind("member") for _ in range(10)))
    worker = rig.start(timeout=0.02)
    rig.until(running=10)
    timer = threading.Timer(delay, rig.release)
    timer.start()
    worker.stop()
    timer.join()
    rig.burst()
    assert sorted(each for each in rig.seen if each != "member") == ["complete", "success"]
    assert counts(batch.status()) == ("succeeded", 10, 10, 0, 0, 0)


@pytest.mark.parametrize("opened_in", ["block", "member"])
def test_a_batch_waits_for_one_within_it_and_for_its_callbacks(rig, opened_in):
    @rig.job
    async def split():
        async with rig.opened(rig.app.batch(on_success=rig.held.bind("inner success"))) as inner:
            await rig.do(inner, "add", rig.fails_once.bind("inner"))
        async with rig.opened(rig.app.batch(detached=True)) as apart:
            await rig.do(apart, "add", rig.held.bind("detached"))

    async def fill():
        async with rig.opened(rig.app.batch(**rig.callbacks())) as outer:
            if opened_in == "member":
                await rig.do(outer, "add", split.bind())
            else:
                await split() if rig.is_async else split()
        return outer

    outer = rig.run(fill())
    rig.start()
    rig.saw("dead", "complete", "detached")
    assert outer.status().state == "stalled"
    rig.app.admin.jobs("dead").retry()
    rig.saw("inner success")
    assert outer.status().state == "running"
    rig.release("inner success")
    rig.saw("success")
    rig.release()
    rig.finish()
    assert rig.seen[3:] == ["inner", "inner success", "success"]


def test_a_job_does_not_nest_its_batch_in_the_block_that_its_worker_was_started_in(sync):
    @sync.job
    async def opens():
        with sync.app.batch() as inner:
            sync.seen.append(inner.status().parent)

    with sync.app.batch():
        opens.enqueue()
        sync.burst()
    assert sync.seen == [None]


@pytest.mark.parametrize("detached", [False, True])
def test_endless_nesting_is_refused_with_the_cure(sync, detached):
    @sync.job(retry=0)
    async def again(n: int):
        sync.seen.append(n)
        if n < 120:
            sync.app.chain(again.bind(n + 1), detached=detached).enqueue()

    again.enqueue(0)
    sync.burst()
    assert max(sync.seen) == (120 if detached else 100)
    assert sync.count("dead", error="detached=True") == (not detached)
    sync.app.admin.jobs("dead").delete()
    assert sync.leftovers() == []


def test_cancel_ends_every_member_wherever_it_is_and_fires_nothing(rig):
    @rig.job(backoff=lambda attempt, error: 600)
    async def failing():
        raise ValueError

    @rig.job(limit=Concurrency(1))
    async def limited():
        await rig.hold("limited")

    later = rig.note.using(delay=600)
    inner = rig.app.chain(
        [later.bind("inner"), rig.held.bind("inner running")], rig.note.bind("next")
    )
    queued = rig.note.using(queue="other").bind("queued")
    batch = rig.batch(
        failing.bind(), limited.bind(), limited.bind(), later.bind("later"), inner, queued
    )
    bystander = later.enqueue("bystander")
    rig.start(queues=["default"])
    rig.until(retry=1, waiting=1, running=2, scheduled=3)
    rig.saw("limited", "inner running")
    rig.call(batch, "cancel")
    assert batch.status().state == "cancelled"
    rig.until(retry=0, waiting=0, running=0, scheduled=1)
    assert bystander.cancel() == "cancelled"
    rig.start(queues=["other"])
    rig.finish()
    assert len(rig.seen) == 2
    assert counts(batch.status()) == ("cancelled", 6, 0, 0, 0, 6)
    with pytest.raises(Error, match="has been cancelled"):
        batch.add(queued)


def test_a_member_can_cancel_its_batch(rig):
    @rig.job
    async def found():
        await rig.do(current().batch, "cancel")
        raise Snooze(600)

    rig.batch(rig.note.using(delay=600).bind("later"), found.bind())
    rig.burst()
    assert (rig.seen, rig.leftovers()) == ([], [])


def test_cancelling_a_batch_that_has_ended_changes_nothing(sync):
    batch = sync.batch()
    batch.cancel()
    assert batch.status().state == "succeeded"


def test_a_producer_that_fails_fires_no_callback_and_leaves_nothing(rig):
    batch = rig.app.batch(**rig.callbacks())

    async def fill():
        async with rig.opened(batch):
            await rig.do(batch, "add", rig.fails_once.bind("a"))
            rig.until(dead=1)
            await rig.do(batch, "add", rig.note.bind("member"))
            raise KeyError

    rig.start()
    with pytest.raises(KeyError):
        rig.run(fill())
    rig.app.admin.jobs("dead").delete()
    rig.finish()
    assert (rig.seen, batch.status().state) == (["member"], "abandoned")


def test_on_dead_waits_for_the_end_of_the_block(sync):
    sync.start()
    with sync.app.batch(on_dead=sync.note.bind("dead")) as batch:
        batch.add(sync.fails_once.bind("a"))
        sync.until(dead=1)
        batch.add(sync.held.bind("member"))
        sync.saw("member")
        assert sync.seen == ["member"]
    sync.saw("dead")


def test_a_callback_or_stage_that_cannot_be_stored_leaves_nothing(sync):
    sync.app.producer.max_payload = 1000
    big = sync.note.bind("x" * 1000)
    for attempt in (
        lambda: sync.batch(on_dead=big),
        sync.app.chain(sync.note.bind("a"), big).enqueue,
    ):
        with pytest.raises(ArgumentError, match="over the limit"):
            attempt()
        assert sync.leftovers() == []


def test_a_producer_that_dies_fires_no_callback_and_leaves_nothing_for_ever(sync, project):
    project.write(
        """
        with app.batch(on_complete=app.bind("note", ["complete"])) as batch:
            batch.add(app.bind("note", ["member"]))
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        load=False,
    )
    project.spawn(sys.executable, "jobs.py").wait()
    (timer,) = sync.redis.zrange("sidework:timers", 0, -1)
    sync.redis.zincrby("sidework:timers", -3600, timer)
    sync.burst()
    assert (sync.seen, sync.leftovers()) == (["member"], [])


def test_a_producer_that_was_taken_for_dead_is_told(sync):
    with pytest.raises(Error, match="given up on"), sync.app.batch(**sync.callbacks()) as batch:
        sync.redis.zincrby("sidework:timers", -3600, f"batch {batch.id}")
        sync.burst()
        with pytest.raises(Error, match="given up on"):
            batch.add(sync.note.bind("late"))
    assert sync.leftovers() == []


def test_a_producer_that_adds_nothing_for_long_is_not_taken_for_dead(rig, monkeypatch):
    monkeypatch.setattr(scope, "RENEW_EVERY", 0.01)
    monkeypatch.setattr(scope, "_renewers", defaultdict(scope._Renewer))

    before = set(threading.enumerate())

    async def fill():
        async with rig.opened(rig.app.batch(on_success=rig.note.bind("success"))) as batch:
            aged = rig.redis.zincrby("sidework:timers", -3600, timer := f"batch {batch.id}")
            wait_until(lambda: rig.redis.zscore("sidework:timers", timer) > aged + 3000)

    rig.run(fill())
    wait_until(
        lambda: (
            "sidework-batches"
            not in [thread.name for thread in set(threading.enumerate()) - before]
        )
    )
    rig.burst()
    assert (rig.seen, rig.leftovers()) == (["success"], [])


def test_what_a_member_left_open_does_not_hold_its_batch(sync):
    @sync.job
    async def split():
        inner = sync.app.batch(on_success=sync.note.bind("inner")).__enter__()
        sync.fail_once()
        inner.__exit__(None)

    batch = sync.batch(split.bind())
    sync.burst()
    assert (sorted(sync.seen), sync.leftovers()) == (["complete", "inner", "success"], [])
    assert counts(batch.status()) == ("succeeded", 3, 3, 0, 0, 0)


def test_a_batch_that_outlives_its_abandoned_parent_still_runs_its_callback(sync):
    with pytest.raises(KeyError), sync.app.batch():
        sync.batch(sync.fails_once.bind("a"), on_dead=None, on_complete=None)
        raise KeyError
    sync.burst()
    sync.app.admin.jobs("dead").retry()
    sync.burst()
    assert (sync.seen, sync.leftovers()) == (["a", "success"], [])


def test_a_mistake_is_named_where_it_is_made(sync):
    app, call, other = sync.app, sync.note.bind("a"), App()
    ended = sync.batch(on_success=None, on_complete=None)
    for attempt, message in [
        (lambda: app.batch().add(call), "not open"),
        (lambda: ended.add(call), "not open"),
        (lambda: ended.add(app.chain(call)), "not open"),
        (ended.__enter__, "opened already"),
        (lambda: ended.add(sync.note), r"job\.bind"),
        (lambda: ended.add_many(call, []), "takes a job"),
        (lambda: app.batch(on_success=sync.note), r"job\.bind"),
        (lambda: ended.add(other.bind("job")), "another App"),
        (lambda: ended.add(other.chain(other.bind("job"))), "another App"),
        (lambda: ended.add_many(other.job(print), [()]), "another App"),
    ]:
        with pytest.raises(Error, match=message):
            attempt()
    assert sync.leftovers() == []
