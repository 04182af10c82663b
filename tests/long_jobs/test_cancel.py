import asyncio
import random
import threading
import time

import pytest

import sidework
from tests.support import leftovers, wait_until


@pytest.mark.parametrize("keep", [60, None])
@pytest.mark.parametrize("place", ["queue", "landing", "schedule", "retry", "requeued"])
def test_a_waiting_job_is_cancelled_and_leaves_nothing(harness, place, keep):
    @harness.job(keep_result=keep, backoff=lambda attempt, error: 3600)
    async def work():
        harness.seen.append("started")
        if place == "requeued":
            await harness.simulate_deploy()
        harness.current().checkpoint(1)
        raise RuntimeError

    handle = work.using(delay=3600 if place == "schedule" else 0).enqueue()
    if place == "landing":
        harness.redis.lmove("queue:default", "sidework:landing:default")
    elif place in ("retry", "requeued"):
        harness.run_burst()
        assert harness.redis.exists(f"it-{handle.id}")
    assert harness.call(handle, "cancel") == "cancelled"
    assert leftovers(harness.redis) == []
    assert (handle.status(), handle.cancel()) == (
        ("cancelled", "finished") if keep else ("unknown", "unknown")
    )


def test_only_that_job_is_cancelled_in_a_long_queue(app, redis):
    handle = app.push("elsewhere")
    app.enqueue_all(app.bind("elsewhere", [{"jid": handle.id}]) for _ in range(5000))
    assert (handle.cancel(), handle.cancel(), redis.llen("queue:default")) == (
        "cancelled",
        "unknown",
        5000,
    )


@pytest.mark.parametrize("stop_at", ["checkpoint", "item", "step", "stopping"])
def test_a_running_job_stops_where_it_next_looks(harness, stop_at):
    @harness.job
    async def work():
        job = harness.current()
        async for n in job.aeach(range(10**9)) if stop_at == "item" else counting():
            harness.seen.append(n)
            time.sleep(0.001)  # Even the async job never awaits.
            if stop_at == "checkpoint":
                job.checkpoint(n)
            elif stop_at == "step":
                await job.astep(str(n), int)
            elif stop_at == "stopping" and job.stopping:
                return

    async def counting():
        for n in range(10**9):
            yield n

    worker = harness.start_worker()
    handle = work.enqueue()
    wait_until(lambda: harness.seen)
    assert harness.call(handle, "cancel") == "stopping"
    with pytest.raises(sidework.JobFailed, match="cancelled"):
        harness.call(handle, "result", timeout=15)
    worker.stop()
    assert (harness.seen.count(0), leftovers(harness.redis), handle.cancel()) == (1, [], "finished")


def test_a_running_async_job_is_cancelled(app):
    seen = []

    @app.job(keep_result=60)
    async def work():
        try:
            seen.append("started")
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    with sidework.Worker(app):
        handle = work.enqueue()
        wait_until(lambda: seen)
        assert handle.cancel() == "stopping"
        wait_until(lambda: handle.status() == "cancelled")
    assert seen == ["started", "cancelled"]


def test_a_job_that_is_cancelled_during_a_step_does_not_go_on(harness):
    @harness.job
    async def work():
        job = harness.current()
        await job.astep("cancel", harness.app.handle(job.id).cancel)
        harness.seen.append("went on")

    assert (harness.run_to_end(work.enqueue()), harness.seen, leftovers(harness.redis)) == (
        "cancelled",
        [],
        [],
    )


@pytest.mark.parametrize(("fails", "status"), [(False, "succeeded"), (True, "cancelled")])
def test_a_sync_job_that_never_looks_ends_as_it_would_but_is_not_retried(app, redis, fails, status):
    @app.job(keep_result=60)
    def work():
        app.handle(sidework.current().id).cancel()
        assert not fails

    with sidework.Worker(app):
        handle = work.enqueue()
        wait_until(lambda: handle.status() == status)
    assert not redis.exists("retry", "dead")


def test_a_job_that_has_ended_is_left_as_it_is(harness):
    @harness.job(retry=0)
    async def work(fails: bool):
        assert not fails

    for fails, status in [(False, "succeeded"), (True, "dead")]:
        harness.run_to_end(handle := work.enqueue(fails))
        assert (harness.call(handle, "cancel"), handle.status()) == ("finished", status)
    harness.retry_dead_jobs()
    assert (handle.cancel(), leftovers(harness.redis)) == ("cancelled", [])


def test_cancel_never_claims_to_have_prevented_a_start_that_happened(harness):
    rng, outcomes = random.Random(1), {}

    @harness.job
    async def work():
        harness.seen.append(harness.current().id)
        time.sleep(0.001)

    def race():
        for _ in range(60):
            handle = work.using(delay=rng.choice([0, 0, 0.001, 0.003, 1])).enqueue()
            time.sleep(rng.random() * 0.003)
            outcomes[handle.id] = handle.cancel()

    worker = harness.start_worker(concurrency=2)
    threads = [threading.Thread(target=race) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    worker.stop()
    assert len(outcomes) == 180
    assert {"cancelled"} < set(outcomes.values()) <= {"cancelled", "stopping", "finished"}
    assert [jid for jid in harness.seen if outcomes[jid] == "cancelled"] == []
    assert {jid for jid, outcome in outcomes.items() if outcome == "finished"} <= set(harness.seen)
    assert leftovers(harness.redis) == []
