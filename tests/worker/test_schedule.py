import json
import time
import tracemalloc

import sidework
from sidework import Worker
from tests.support import wait_until
from tests.support.payloads import raw_payload, server_time
from tests.support.workers import count_claimed, run_burst, wait_idle


def test_delayed_jobs_start_in_order_never_early_and_without_polling(app, redis):
    started = []
    job = app.job(lambda index: started.append((index, time.time())), name="job")
    with Worker(app, concurrency=1):
        wait_idle(redis)
        due = []
        for index in range(10):
            due.append(time.time() + 0.1 * (index + 1))
            job.using(delay=due[-1] - time.time()).enqueue(index)
        wait_until(lambda: len(started) == 10)
    lateness = sorted(moment - due[index] for index, moment in started)
    assert [index for index, _ in started] == list(range(10))
    assert lateness[0] > -0.001 and lateness[5] < 0.2  # a look once a second would give 0.5


def test_any_worker_promotes_for_any_queue_and_stamps_the_time(app, redis):
    raws = [raw_payload("Ruby", index, queue="ruby") for index in range(2500)]
    redis.zadd("schedule", {raw: index for index, raw in enumerate(raws)})
    before = server_time(redis)
    run_burst(app)
    queued = [json.loads(raw) for raw in reversed(redis.lrange("queue:ruby", 0, -1))]
    assert [entry["args"] for entry in queued] == [[index] for index in range(2500)]
    assert all(before <= entry["enqueued_at"] <= before + 60 for entry in queued)
    assert redis.sismember("queues", "ruby") and not redis.exists("schedule")


def test_a_job_due_for_a_broken_queue_is_kept_and_blocks_no_other(app, redis):
    ran = []
    app.job(lambda: ran.append(True), name="job")
    redis.set("queue:broken", "text")
    redis.zadd("schedule", {raw_payload("job", queue="broken"): 1, raw_payload("job"): 2})
    run_burst(app, queues=["broken", "default"])
    assert ran == [True] and redis.zcard("dead") == 1


def test_jobs_far_ahead_stay_in_redis_and_cost_the_worker_nothing(app, redis):
    job = app.job(lambda index: None, name="job")
    job.using(delay=30 * 86400).enqueue_many((index,) for index in range(100_000))
    run_burst(app)  # so that imports are not counted
    tracemalloc.start()
    try:
        run_burst(app)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
    assert redis.zcard("schedule") == 100_000


def test_a_long_wait_and_a_long_run_happen_once_on_two_workers(server, redis):
    app, events = sidework.App(redis_timeout=1), []

    @app.job
    def job(name, seconds):
        events.append(f"{name} started")
        time.sleep(seconds)
        events.append(f"{name} ended")

    with Worker(app), Worker(app):
        job.enqueue(
            "slow", 6.5
        )  # longer than a read, a blocking wait, and the heartbeats that may be missed
        job.using(delay=6).enqueue("late", 0)
        wait_until(lambda: len(events) >= 4 and not count_claimed(redis))
    assert sorted(events) == ["late ended", "late started", "slow ended", "slow started"]
