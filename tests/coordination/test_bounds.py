"""What one call to Redis does for a feature is bounded, and all of them together are linear."""

import json

import pytest

from sidework import Rate, current
from tests.support import wait_until
from tests.support.manual_worker import ManualWorker
from tests.support.workers import count_claimed

LARGE = "x" * 900_000


def calls(redis, *names):
    stats = redis.info("commandstats")
    return sum(each["calls"] for name, each in stats.items() if not names or name[8:] in names)


def rate_with_a_line(app, count, argument=""):
    """A worker, and jobs that wait for a rate which has just been raised to let them all in."""
    job = app.job(lambda text: None, name="job", limit=Rate(1, per=300, name="rate"))
    worker = ManualWorker(app, "manual")
    job.enqueue_many([(argument,)] * (count + 1))
    while app.admin.jobs("queued").count():
        worker.exchange({}, 1000)
    return job, worker


def promote_all(worker, redis, key):
    """How much each call changed the length of a queue."""
    redis.zadd("sidework:timers", {"limit rate|": 0})
    steps = []
    while redis.zcount("sidework:timers", 0, redis.time()[0] + 1):
        before = redis.llen(key)
        worker.promote()
        steps.append(redis.llen(key) - before)
    return steps


@pytest.mark.parametrize(
    ("count", "argument", "most"), [(1500, "", 400), (8, LARGE, 2)], ids=["many", "large"]
)
def test_a_limit_lets_in_and_evicts_a_bounded_part_in_each_call(app, redis, count, argument, most):
    job, worker = rate_with_a_line(app, count, argument)
    redis.hset("sidework:limits", "rate", f"{count + 1} 300 9999999999")
    steps = promote_all(worker, redis, "queue:default")
    assert (sum(steps), max(steps) <= most) == (count, True)

    redis.sadd("paused", "default")
    job.using(queue="other").enqueue_many([("",)] * count)
    while redis.hlen("sidework:waiting") < count:
        worker.exchange({}, 1000)
    searches = calls(redis, "lpos", "lrem")
    assert min(promote_all(worker, redis, "queue:default")) >= -most
    assert (redis.llen("queue:default"), redis.hlen("sidework:waiting")) == (0, count)
    assert calls(redis, "lpos", "lrem") - searches < 100
    worker.close()


def test_stages_and_callbacks_start_a_bounded_number_of_bytes_in_each_call(app, redis):
    job = app.job(lambda text: None, name="job")
    large, worker = job.using(queue="large").bind(LARGE), ManualWorker(app, "manual")
    for _ in range(4):
        app.chain(job.bind(""), [large] * 3).enqueue()
        with app.batch(on_success=large) as batch:
            batch.add(job.bind(""))
        with app.batch(on_dead=large) as batch:
            batch.add(job.bind("dies"))
    worker.claimed = worker.exchange({}, 100)
    worker.exchange(
        {claim: "dead" if b"dies" in raw else "succeeded" for claim, raw in worker.claimed.items()},
        0,
    )
    steps = [redis.llen("queue:large"), *promote_all(worker, redis, "queue:large")]
    assert (sum(steps), max(steps)) == (20, 2)
    worker.close()


def test_the_jobs_of_a_stage_share_one_read_of_the_results_before(harness):
    @harness.job
    async def make(n: int) -> list[str]:
        return [f"{n:01000}"]

    @harness.job
    async def use(n: int) -> None:
        harness.seen.append(
            int(current().previous[n].pop()) == n and len(current().previous[n - 1]) == 1
        )

    harness.app.chain(
        [make.bind(n) for n in range(250)], [use.bind(n) for n in range(250)]
    ).enqueue()
    before = harness.redis.info("stats")["total_net_output_bytes"]
    harness.run_burst(concurrency=50)
    assert harness.seen == [True] * 250
    assert harness.redis.info("stats")["total_net_output_bytes"] - before < 3000 * 500


def test_large_results_are_read_one_at_a_time(sync_harness):
    @sync_harness.job
    async def make() -> str:
        return LARGE

    @sync_harness.job
    async def use() -> None:
        before = calls(sync_harness.redis, "hmget")
        sync_harness.seen += [
            current().previous == [LARGE] * 5,
            calls(sync_harness.redis, "hmget") - before >= 5,
        ]

    sync_harness.app.chain([make.bind()] * 5, use.bind()).enqueue()
    sync_harness.run_burst()
    assert sync_harness.seen == [True, True]


def test_heartbeats_do_not_grow_with_the_schedules_and_limits(sync_harness):
    app, redis = sync_harness.app, sync_harness.redis
    for n in range(2000):
        app.periodic(sync_harness.recording_job.bind(str(n)), "@yearly")
    for n in range(300):
        app.job(lambda: None, name=f"job {n}", limit=Rate(1))
    sync_harness.start_worker()
    wait_until(lambda: redis.zcard("sidework:schedules") == 2000)
    assert redis.hlen("sidework:limits") == 300

    def next_heartbeat():
        last = redis.zrange("sidework:workers", 0, 0, withscores=True)
        wait_until(lambda: redis.zrange("sidework:workers", 0, 0, withscores=True) != last)
        return calls(redis, "hset", "zadd", "sadd"), redis.info("stats")["total_net_input_bytes"]

    before, after = next_heartbeat(), next_heartbeat()
    assert after[0] - before[0] < 20
    assert after[1] - before[1] < 30_000  # Mostly this test's own questions.

    redis.zadd(
        "sidework:schedules",
        dict.fromkeys(redis.zrange("sidework:schedules", 0, -1), redis.time()[0] - 3000),
    )
    assert [call.active for call in app.admin.periodic()] == [True] * 2000


def test_a_full_server_cancels_and_abandons_batches(harness):
    batch = harness.make_batch(harness.recording_job.using(delay=300).bind("member"))
    try:
        with pytest.raises(ZeroDivisionError), harness.app.batch() as failing:
            harness.redis.config_set("maxmemory", 1)
            raise ZeroDivisionError
        harness.call(batch, "cancel")
    finally:
        harness.redis.config_set("maxmemory", 0)
    assert (batch.status().state, failing.status().state, harness.count_jobs("scheduled")) == (
        "cancelled",
        "abandoned",
        0,
    )


def test_a_server_that_evicts_keys_with_a_time_to_live_finds_none_that_a_job_needs(sync_harness):
    @sync_harness.job(limit=Rate(1, per=300), keep_result=60)
    async def job():
        await sync_harness.record_and_block("run")

    sync_harness.make_batch(job.bind(), job.bind())
    sync_harness.start_worker()
    sync_harness.wait_for_counts(running=1, waiting=1)
    needed = [
        key
        for kind in ("starts", "batch", "result", "line")
        for key in sync_harness.redis.keys(f"sidework:{kind}:*")
    ]
    assert [sync_harness.redis.ttl(key) for key in needed] == [-1] * 5
    sync_harness.release()


def test_a_claim_sends_a_bounded_number_of_jobs_to_wait_and_keeps_their_order(app, redis):
    job = app.job(lambda number: None, name="job", limit=Rate(1, per=300))
    worker, steps = ManualWorker(app, "manual"), []
    job.enqueue_many((number,) for number in range(700))
    job.using(queue="other").enqueue_many((number,) for number in range(700, 1000))
    while app.admin.jobs("queued").count():
        before = redis.hlen("sidework:waiting")
        worker.claimed |= worker.exchange({}, 1000)
        steps.append(redis.hlen("sidework:waiting") - before)
    assert (sum(steps), max(steps), count_claimed(redis), len(worker.claimed)) == (999, 300, 1, 1)
    tickets = sorted(redis.hgetall("sidework:waiting").items(), key=lambda entry: int(entry[0]))
    numbers = [json.loads(raw)["args"][0] for _, raw in tickets]
    for queue in (range(700), range(700, 1000)):
        assert (in_queue := [number for number in numbers if number in queue]) == sorted(in_queue)
    worker.close()
