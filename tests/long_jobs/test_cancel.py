import asyncio
import random
import threading
import time

import pytest

import sidework
from tests.support import wait_until


@pytest.mark.parametrize("keep", [60, None])
@pytest.mark.parametrize("place", ["queue", "landing", "schedule", "retry", "put back"])
def test_a_waiting_job_is_cancelled_and_leaves_nothing(rig, place, keep):
    @rig.job(keep_result=keep, backoff=lambda attempt, error: 3600)
    async def work():
        rig.seen.append("started")
        if place == "put back":
            await rig.deploy()
        rig.current().checkpoint(1)
        raise RuntimeError

    handle = work.using(delay=3600 if place == "schedule" else 0).enqueue()
    if place == "landing":
        rig.redis.lmove("queue:default", "sidework:landing:default")
    elif place in ("retry", "put back"):
        rig.burst()
        assert rig.redis.exists(f"it-{handle.id}")
    assert rig.ask(handle, "cancel") == "cancelled"
    assert rig.leftovers() == []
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
def test_a_running_job_stops_where_it_next_looks(rig, stop_at):
    @rig.job
    async def work():
        job = rig.current()
        async for n in job.aeach(range(10**9)) if stop_at == "item" else counting():
            rig.seen.append(n)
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

    worker = rig.start()
    handle = work.enqueue()
    wait_until(lambda: rig.seen)
    assert rig.ask(handle, "cancel") == "stopping"
    with pytest.raises(sidework.JobFailed, match="cancelled"):
        rig.ask(handle, "result", timeout=15)
    worker.stop()
    assert (rig.seen.count(0), rig.leftovers(), handle.cancel()) == (1, [], "finished")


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


def test_a_job_that_is_cancelled_during_a_step_does_not_go_on(rig):
    @rig.job
    async def work():
        job = rig.current()
        await job.astep("cancel", rig.app.handle(job.id).cancel)
        rig.seen.append("went on")

    assert (rig.finish(work.enqueue()), rig.seen, rig.leftovers()) == ("cancelled", [], [])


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


def test_a_job_that_has_ended_is_left_as_it_is(rig):
    @rig.job(retry=0)
    async def work(fails: bool):
        assert not fails

    for fails, status in [(False, "succeeded"), (True, "dead")]:
        rig.finish(handle := work.enqueue(fails))
        assert (rig.ask(handle, "cancel"), handle.status()) == ("finished", status)
    rig.revive()
    assert (handle.cancel(), rig.leftovers()) == ("cancelled", [])


def test_cancel_never_claims_to_have_prevented_a_start_that_happened(rig):
    rng, outcomes = random.Random(1), {}

    @rig.job
    async def work():
        rig.seen.append(rig.current().id)
        time.sleep(0.001)

    def race():
        for _ in range(60):
            handle = work.using(delay=rng.choice([0, 0, 0.001, 0.003, 1])).enqueue()
            time.sleep(rng.random() * 0.003)
            outcomes[handle.id] = handle.cancel()

    worker = rig.start(concurrency=2)
    threads = [threading.Thread(target=race) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    worker.stop()
    assert len(outcomes) == 180
    assert {"cancelled"} < set(outcomes.values()) <= {"cancelled", "stopping", "finished"}
    assert [jid for jid in rig.seen if outcomes[jid] == "cancelled"] == []
    assert {jid for jid, outcome in outcomes.items() if outcome == "finished"} <= set(rig.seen)
    assert rig.leftovers() == []
