"""Which job starts next, and in which slot."""

import asyncio
import threading
import time
from collections import Counter

import pytest

from sidework import Worker
from tests.support import wait_until
from tests.support.workers import Gate, count_claimed, define_job, run_burst


def fill(app, counts, mode="sync", pause=0):
    """Fills the queues. Returns the list to which each job adds (queue, index) as it starts."""
    started = []

    def body(queue, index):
        started.append((queue, index))
        if pause:
            time.sleep(pause)

    job = define_job(app, mode, body)
    for queue, count in counts.items():
        job.using(queue=queue).enqueue_many((queue, index) for index in range(count))
    return started


def shares(started):
    return {
        queue: count / len(started)
        for queue, count in Counter(queue for queue, _ in started).items()
    }


def test_queues_without_weights_run_in_strict_order_oldest_first(app, mode):
    started = fill(app, {"low": 3000, "high": 3000, "other": 1}, mode)
    run_burst(app, queues=["high", "empty", "low"], concurrency=1)
    assert started == [(queue, index) for queue in ("high", "low") for index in range(3000)]


@pytest.mark.parametrize("concurrency", [1, 10])
def test_shares_follow_the_weights_in_any_stretch_of_batched_jobs(app, concurrency):
    started = fill(app, {"a": 9000, "b": 6000, "c": 3000})
    run_burst(app, queues={"a": 6, "b": 3, "c": 1}, concurrency=concurrency)
    assert len(set(started)) == len(started) == 18_000
    for first in range(0, 9000, 1500):
        assert shares(started[first : first + 3000]) == pytest.approx(
            {"a": 0.6, "b": 0.3, "c": 0.1}, abs=0.03
        )


def test_shares_follow_the_weights_when_jobs_are_claimed_one_by_one(app):
    started = fill(app, {"a": 150, "b": 80}, pause=0.005)
    run_burst(app, queues={"a": 3, "b": 1}, concurrency=1)
    assert shares(started[:180]) == pytest.approx({"a": 0.75, "b": 0.25}, abs=0.05)


def test_an_empty_heavy_queue_leaves_the_others_their_proportion(app):
    started = fill(app, {"a": 4000, "b": 4000})
    run_burst(app, queues={"heavy": 1000, "a": 3, "b": 1}, concurrency=1)
    assert shares(started[:4000]) == pytest.approx({"a": 0.75, "b": 0.25}, abs=0.03)


def test_by_default_the_apps_own_queues_get_equal_shares(app, redis):
    app.job(lambda: None, name="mailer", queue="mail")
    started = fill(app, {"default": 2000, "mail": 2000, "foreign": 1})
    run_burst(app)
    assert shares(started[:3000]) == pytest.approx({"default": 0.5, "mail": 0.5}, abs=0.03)
    assert redis.llen("queue:foreign") == 1


def test_a_paused_queue_waits_until_it_is_resumed(app, redis):
    redis.sadd("paused", "a")
    started = fill(app, {"a": 1, "b": 1})
    with Worker(app, queues=["a", "b"], concurrency=1):
        wait_until(lambda: started and not count_claimed(redis))
        assert started == [("b", 0)]
        redis.srem("paused", "a")
        wait_until(lambda: len(started) == 2)


def test_sync_and_async_jobs_share_one_number_of_slots(app, redis):
    running, peaks, gate = [], [], Gate()

    def enter(where):
        running.append(where)
        peaks.append(len(running))

    @app.job
    def on_thread():
        enter(threading.get_ident())
        gate.wait()
        running.pop()

    @app.job
    async def on_loop():
        enter("loop")
        while not gate.is_set():
            await asyncio.sleep(0.005)
        running.pop()

    app.enqueue_all(job.bind() for _ in range(1000) for job in (on_thread, on_loop))
    with Worker(app, concurrency=6), gate:
        wait_until(lambda: len(running) == 6)
        assert running.count("loop") == 3 and len(set(running)) == 4
        assert redis.llen("queue:default") == 1994
        gate.set()
        wait_until(lambda: redis.get("stat:processed") == "2000")
    assert (max(peaks), len(peaks)) == (6, 2000)


def test_async_jobs_need_no_thread_each(app):
    before, threads, barrier = threading.active_count(), [], asyncio.Barrier(500)

    @app.job
    async def job():
        await barrier.wait()
        threads.append(threading.active_count() - before)

    job.enqueue_many([()] * 500)
    run_burst(app, concurrency=500)
    assert len(threads) == 500 and max(threads) < 10
