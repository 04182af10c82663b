"""Claiming, requeueing, acknowledging and waiting.

Time limits here tell mechanisms apart. They measure no speed.
"""

import asyncio
import json
import statistics
import threading
import time

import pytest

import sidework
from sidework import Worker
from tests.support import wait_until
from tests.support.payloads import raw_payload
from tests.support.workers import Gate, count_claimed, define_job, run_burst, wait_idle


def test_a_busy_worker_leaves_jobs_to_an_idle_one(app, redis):
    ran, gate = [], Gate()
    job = app.job(lambda word: (ran.append(word), word == "slow" and gate.wait()), name="job")
    with Worker(app, queues=["default", "other"], concurrency=1), gate:
        wait_idle(redis, 2)
        job.enqueue("slow")
        wait_until(lambda: ran)
        job.enqueue("short")
        job.using(queue="other").enqueue("wakes a wait that began earlier")
        wait_until(
            lambda: (
                redis.llen("queue:default")
                == redis.llen("queue:other")
                == count_claimed(redis)
                == 1
            )
        )
        run_burst(app, queues=["default", "other"])
        assert len(ran) == 3


def test_a_blocked_event_loop_leaves_jobs_to_an_idle_worker(app, redis):
    ran, gate = [], Gate()

    @app.job
    async def job(word):
        ran.append(word)
        if word == "blocks":
            gate.wait()

    with Worker(app, concurrency=1000), gate:
        job.enqueue("blocks")
        wait_until(lambda: ran)
        job.enqueue_many([("behind",)] * 3)
        wait_until(lambda: count_claimed(redis) == 4)
        with Worker(app):
            wait_until(lambda: len(ran) == 4)
    assert (ran, redis.get("stat:processed"), redis.llen("queue:default")) == (
        ["blocks"] + ["behind"] * 3,
        "4",
        0,
    )


def test_a_slow_event_loop_still_starts_the_jobs_that_nobody_else_takes(app):
    ran = []

    @app.job
    async def job(word):
        ran.append(word)
        while word == "hogs" and len(ran) < 4:
            time.sleep(0.15)
            await asyncio.sleep(0)

    with Worker(app, timeout=0):
        job.enqueue("hogs")
        wait_until(lambda: ran)
        job.enqueue_many([("behind",)] * 3)
        wait_until(lambda: len(ran) == 4)


def test_a_batch_behind_a_slow_job_goes_back_to_the_front_in_order(app, redis):
    ran, gate = [], Gate()
    job = app.job(lambda index: (ran.append(index), index == 5000 and gate.wait()), name="job")
    job.enqueue_many((index,) for index in range(8000))
    raws = redis.lrange("queue:default", 0, 2998)
    with Worker(app, concurrency=1), gate:
        wait_until(lambda: len(ran) == 5001)
        wait_until(lambda: redis.lrange("queue:default", 0, -1) == raws, timeout=1)
        assert count_claimed(redis) == 1
        gate.set()
        wait_until(lambda: len(ran) >= 8000)
    assert ran == list(range(8000))


def test_an_urgent_job_overtakes_a_prefetched_batch(app):
    ran = []

    @app.job
    def job(index):
        ran.append(index)
        if index == 5000:
            job.using(queue="high").enqueue(-1)
        if index >= 5000 and -1 not in ran[5000:]:
            time.sleep(0.02)

    job.enqueue_many((index,) for index in range(8000))
    run_burst(app, queues=["high", "default"], concurrency=1)
    assert (ran.index(-1) - 5000) * 0.02 <= 0.2


def test_quick_jobs_travel_in_batches(proxy, redis, mode):
    app = sidework.App(proxy.url)
    define_job(app, mode, lambda: None).enqueue_many([()] * 10_000)
    proxy.round_trips, proxy.delay = 0, 0.001
    run_burst(app)
    assert redis.get("stat:processed") == "10000"
    assert proxy.round_trips < 1000


@pytest.mark.parametrize("neighbours", [0, 2], ids=["alone", "beside CPU-bound jobs"])
def test_a_finished_job_is_acknowledged_at_once(project, redis, neighbours):
    jobs = project.write("""
        @app.job
        def spin():
            record("spinning")
            while not sidework.current().stopping:
                sum(range(100))

        @app.job
        def quick():
            time.sleep(0.02)
            record("ended")
    """)
    jobs.spin.enqueue_many([()] * neighbours)
    project.start().wait_ready()
    project.wait_for("spinning", neighbours)
    delays = []
    for count in range(1, 12):
        jobs.quick.enqueue()
        while redis.get("stat:processed") != str(count):
            time.sleep(0.001)
        delays.append(time.time() - project.events("ended")[-1].time)
    assert (
        statistics.median(delays) < 0.1
    )  # with the heartbeat or the engine's own round it would be 0.5 or 0.125


def test_a_plain_lpush_wakes_an_idle_worker_on_each_of_its_queues(app, redis):
    queues, delays = list("abcdefgh"), []
    app.job(lambda sent: delays.append(time.time() - sent), name="job")
    with Worker(app, queues=queues):
        for count, queue in enumerate(queues * 2, 1):
            wait_idle(redis, len(queues))
            redis.lpush(f"queue:{queue}", raw_payload("job", time.time()))
            wait_until(lambda count=count: len(delays) == count)
    assert statistics.median(delays) < 0.1


def test_one_job_wakes_one_worker(app, redis):
    job = app.job(lambda: None, name="job")
    with Worker(app), Worker(app), Worker(app), Worker(app):
        wait_idle(redis, 4)
        redis.config_resetstat()
        for count in range(1, 11):
            job.enqueue()
            wait_until(lambda count=count: redis.get("stat:processed") == str(count))
        assert redis.info("commandstats")["cmdstat_blmove"]["calls"] < 25


def test_200_queues_work_on_a_few_connections(app, redis):
    queues, delays = [f"q{index}" for index in range(200)], []
    job = app.job(lambda sent: delays.append(time.time() - sent), name="job")
    with Worker(app, queues=queues):
        for count, queue in enumerate(queues[::13], 1):
            wait_idle(redis, 8)
            job.using(queue=queue).enqueue(time.time())
            wait_until(lambda count=count: len(delays) == count)
        assert statistics.median(delays) < 0.2
        redis.lpush("queue:q199", raw_payload("job", time.time()))
        wait_until(lambda: len(delays) == count + 1)
        assert (
            redis.info("clients")["connected_clients"] <= 10 + 2
        )  # and the producer's, and the test's


@pytest.mark.parametrize("concurrency", [1, 100])
def test_idling_costs_two_round_trips_a_second_at_most(proxy, redis, concurrency):
    with Worker(sidework.App(proxy.url), concurrency=concurrency):
        wait_idle(redis)
        proxy.round_trips, started, cpu = 0, time.monotonic(), time.process_time()
        time.sleep(2)
        assert proxy.round_trips <= 2 * (time.monotonic() - started)
        assert time.process_time() - cpu < 0.2
    assert proxy.connections == 3


@pytest.mark.parametrize(("workers", "concurrency"), [(1, 1), (1, 100), (3, 100)])
def test_a_trickle_costs_few_commands_a_job(app, redis, workers, concurrency):
    done = threading.Semaphore(0)
    job = app.job(lambda: done.release(), name="job")
    pool = [Worker(app, concurrency=concurrency) for _ in range(workers)]
    try:
        for worker in pool:
            worker.start()
        wait_idle(redis, workers)
        before, started = redis.info("stats")["total_commands_processed"], time.monotonic()
        for _ in range(50):
            job.enqueue()
            assert done.acquire(timeout=10)
            time.sleep(0.01)
        commands = redis.info("stats")["total_commands_processed"] - before
        assert commands <= 50 * 35 + 30 * workers * (time.monotonic() - started + 1)
    finally:
        for worker in pool:
            worker.stop()


def test_constant_recovery_takes_nothing_from_live_workers(app, redis):
    ran = []
    job = app.job(lambda index: ran.append(index), name="job")
    with Worker(app), Worker(app):
        for identity in redis.zrange("sidework:workers", 0, -1):
            redis.hset(f"sidework:worker:{identity}", "judges_from", 0)
        for first in range(0, 10_000, 50):
            job.enqueue_many((index,) for index in range(first, first + 50))
            redis.spublish("sidework:news", "tick")
        wait_until(lambda: redis.get("stat:processed") == "10000")
    assert sorted(ran) == list(range(10_000))


def test_a_worker_shows_in_processes_as_sidekiq_expects(app, redis):
    gate = Gate()
    job = app.job(lambda text: gate.wait(), name="job")
    with Worker(app, queues={"default": 2, "low": 1}, concurrency=3, tag="shop") as worker, gate:
        (identity,) = redis.smembers("processes")
        ids = {job.enqueue(text).id for text in ("short", "x" * 1_000_000)}
        wait_until(lambda: redis.hget(identity, "busy") == "2")
        process, work = redis.hgetall(identity), redis.hgetall(f"{identity}:work")
        info = json.loads(process["info"])
        weights = {"default": 2, "low": 1}
        assert (
            identity.rsplit(":", 1)[0] == f"{info['hostname']}:{info['pid']}"
            and info["identity"] == identity
        )
        assert (info["tag"], info["queues"], info["weights"]) == (
            "shop",
            ["default", "low"],
            [weights],
        )
        assert info["capsules"] == {
            "default": {"concurrency": 3, "mode": "weighted", "weights": weights}
        }
        assert (info["concurrency"], process["concurrency"], process["quiet"]) == (3, "3", "false")
        assert info["embedded"] is True and info["labels"] == [] and int(process["rtt_us"]) > 0
        assert 10_000 < int(process["rss"]) < 10_000_000
        assert info["started_at"] < float(process["beat"]) == pytest.approx(time.time(), abs=30)
        assert all(0 < redis.ttl(identity + suffix) <= 60 for suffix in ("", ":work", ":workers"))

        assert work == redis.hgetall(f"{identity}:workers") and max(map(len, work.values())) < 1000
        rows = [json.loads(row) for row in work.values()]
        assert {json.loads(row["payload"])["jid"] for row in rows} == ids
        assert all(row["queue"] == "default" and type(row["run_at"]) is int for row in rows)

        worker.quiet()
        gate.set()
        wait_until(lambda: redis.hmget(identity, "quiet", "busy") == ["true", "0"])
        assert not redis.exists(f"{identity}:work")
    assert not redis.exists("processes", "sidework:workers") and not redis.keys(f"*{identity}*")
