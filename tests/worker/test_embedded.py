import asyncio
import os
import signal
import threading
import time

import psutil
import pytest

import sidework
from sidework import Worker
from tests.support import wait_until
from tests.support.payloads import raw_payload
from tests.support.workers import count_claimed, define_job, run_burst


def test_leaving_the_block_lets_running_jobs_finish_and_starts_no_more(app, redis):
    events = []

    @app.job
    def job():
        events.append("started")
        wait_until(lambda: sidework.current().stopping)
        events.append("ended")

    job.enqueue_many([()] * 3)
    with Worker(app, concurrency=1):
        wait_until(lambda: events)
    assert events == ["started", "ended"]
    assert (redis.llen("queue:default"), count_claimed(redis)) == (2, 0)


def test_jobs_that_outlast_the_timeout_go_back_unchanged(app, redis):
    events = []

    @app.job
    def on_thread():
        try:
            events.append("started")
            wait_until(lambda: False)
        finally:
            events.append("unwound")

    @app.job
    async def on_loop():
        try:
            events.append("started")
            await asyncio.sleep(60)
        finally:
            events.append("unwound")

    app.enqueue_all([on_thread.bind(), on_loop.bind()])
    raws = redis.lrange("queue:default", 0, -1)
    with Worker(app, timeout=0.05):
        wait_until(lambda: len(events) == 2)
    wait_until(lambda: len(events) == 4)
    assert sorted(redis.lrange("queue:default", 0, -1)) == sorted(raws)


def test_async_with_runs_async_jobs_on_the_callers_loop(app):
    async def main():
        results = asyncio.Queue()

        @app.job
        async def job():
            await results.put(asyncio.get_running_loop())

        async with Worker(app):
            await job.aenqueue()
            assert await asyncio.wait_for(results.get(), 15) is asyncio.get_running_loop()

    asyncio.run(main())


def test_arun_ends_with_a_burst_or_when_cancelled(app, redis, mode):
    ran = []
    define_job(app, mode, lambda: ran.append(True)).enqueue()

    async def main():
        await Worker(app, burst=True).arun()
        assert ran == [True]
        task = asyncio.create_task(Worker(app).arun())
        await asyncio.to_thread(wait_until, lambda: redis.exists("processes"))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not redis.exists("processes")

    asyncio.run(main())


def test_run_obeys_term_and_restores_the_handler(app, redis):
    handler = signal.getsignal(signal.SIGTERM)
    app.job(lambda: os.kill(os.getpid(), signal.SIGTERM), name="job").enqueue()
    Worker(app).run()
    assert signal.getsignal(signal.SIGTERM) is handler
    assert redis.get("stat:processed") == "1"


def test_a_job_can_stop_its_own_worker(app, redis, mode):
    worker = Worker(app, timeout=5)
    define_job(app, mode, lambda: worker.stop()).enqueue()
    worker.run()
    assert redis.get("stat:processed") == "1"


def test_a_burst_runs_the_jobs_that_jobs_enqueue_and_waits_for_no_later_ones(app, redis):
    ran = []

    @app.job
    def countdown(number):
        ran.append(number)
        countdown.using(delay=0 if number else 60).enqueue(number - 1)

    countdown.enqueue(2000)
    run_burst(app)
    assert ran == list(range(2000, -1, -1)) and redis.zcard("schedule") == 1


def test_idle_exit_counts_from_the_end_of_the_last_job(app):
    ended = []
    app.job(lambda: (time.sleep(0.4), ended.append(time.monotonic())), name="job").enqueue()
    Worker(app, idle_exit=0.3).run()
    assert time.monotonic() - ended[0] >= 0.3


def test_a_burst_runs_the_jobs_that_are_suspected_of_crashes(app, redis):
    ran = []
    app.job(lambda: ran.append(True), name="job")
    redis.lpush("sidework:suspects:default", raw_payload("job", crashes=3))
    run_burst(app)
    assert ran == [True] and not redis.exists("processes")


def test_a_worker_leaves_no_thread_or_descriptor_behind(app):
    jobs = [define_job(app, mode, lambda: None, name=mode) for mode in ("sync", "async")]

    def cycle():
        app.enqueue_all(job.bind() for job in jobs * 20)
        run_burst(app)

    cycle()
    threads, descriptors = set(threading.enumerate()), psutil.Process().num_fds()
    for _ in range(10):
        cycle()
    wait_until(
        lambda: set(threading.enumerate()) <= threads and psutil.Process().num_fds() <= descriptors
    )


def test_a_failing_startup_hook_is_raised_and_no_job_is_taken(app, redis):
    app.on("startup")(lambda: 1 / 0)
    app.job(lambda: None, name="job").enqueue()
    with pytest.raises(ZeroDivisionError), Worker(app):
        pass
    assert redis.llen("queue:default") == 1


def test_a_wrong_password_is_raised_at_the_start(server, redis):
    redis.config_set("requirepass", "right")
    with pytest.raises(sidework.Unavailable, match="password") as caught:
        Worker(sidework.App(server.url.replace("//", "//:hunter2@"))).start()
    assert "hunter2" not in str(caught.value)


def test_misuse_is_refused_with_a_hint(app):
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'concurrency'"):
        Worker(app, concurency=1)
    with pytest.raises(sidework.ArgumentError, match="queues must be a list"):
        Worker(app, queues=5)
    with pytest.raises(sidework.ArgumentError, match="takes an App"):
        Worker("jobs:app")
    with Worker(app) as worker:
        pass
    worker.stop()
    with pytest.raises(sidework.Error, match="Make a new one"):
        worker.start()
