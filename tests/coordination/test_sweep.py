"""The sweep frees nothing but orphans. test_outcomes.py shows that it does free those."""

from sidework import Concurrency
from sidework.storage.features import orphans
from tests.support import wait_until


def one_pass(harness, sweeper="test", waited=True):
    """Run a pass as if a minute had gone by since the last. Returns the number of its steps."""
    redis, store = harness.redis, harness.app.producer.store
    if waited:
        for jid, entry in redis.hgetall("sidework:tied").items():
            stamp, _, ties = entry.partition(" ")
            redis.hset("sidework:tied", jid, f"{int(stamp) - 60} {ties}")
        for field in redis.hgetall("sidework:sweep").keys() - {"sweeper"}:
            redis.hset("sidework:sweep", field, float(redis.hget("sidework:sweep", field)) - 61)
    steps, result, count = orphans.sweep(store.keys, sweeper), None, 0
    try:
        while True:
            result, count = store.run(steps.send(result)), count + 1
    except StopIteration:
        return count


def test_a_lock_is_freed_by_the_second_pass_that_misses_its_job(sync_harness):
    job = sync_harness.app.job(lambda n: None, name="job", unique=True)
    job.enqueue_many((n,) for n in range(2500))
    sync_harness.redis.rpop("queue:default")
    one_pass(sync_harness)
    assert job.enqueue(0).duplicate
    one_pass(sync_harness)
    assert job.enqueue_many((n,) for n in range(2500)) == 1


def test_a_job_that_is_anywhere_keeps_its_ties(sync_harness):
    @sync_harness.job(unique=True, limit=Concurrency(1))
    async def limited(n: int):
        await sync_harness.record_and_block(n)

    failing = sync_harness.app.job(
        lambda: 1 / 0, name="failing", unique=True, backoff=lambda attempt, error: 600
    )
    idle = sync_harness.app.job(lambda n: None, name="idle", unique=True, queue="idle")
    sync_harness.app.enqueue_all(
        [limited.bind(0), limited.bind(1), failing.bind(), idle.using(delay=600).bind(0)]
    )
    idle.enqueue_many((n,) for n in range(1, 4))
    for place in ("suspects", "landing"):
        sync_harness.redis.lmove("queue:idle", f"sidework:{place}:idle")
    batch = sync_harness.make_batch(
        sync_harness.flaky_job.bind("a"), on_dead=None, on_complete=None
    )
    sync_harness.start_worker(queues=["default"])
    sync_harness.wait_for_counts(running=1, waiting=1, retry=1, dead=1)
    for _ in range(3):
        one_pass(sync_harness)
    assert (
        sync_harness.redis.hlen("sidework:locks"),
        sync_harness.count_jobs("waiting"),
        batch.status().state,
    ) == (
        7,
        1,
        "stalled",
    )


def test_one_worker_sweeps_at_a_time_and_then_all_rest(sync_harness):
    sync_harness.app.job(lambda: None, name="job", unique=True).enqueue()
    assert one_pass(sync_harness, "first") > 1
    assert (
        one_pass(sync_harness, "second", waited=False)
        == one_pass(sync_harness, "first", waited=False)
        == 1
    )
    assert one_pass(sync_harness, "second") > 1


def test_a_member_that_comes_back_after_it_was_given_up_on_does_not_count_twice(sync_harness):
    batch = sync_harness.make_batch(
        sync_harness.recording_job.bind("a"), sync_harness.recording_job.using(delay=600).bind("b")
    )
    raw = sync_harness.redis.rpop("queue:default")
    one_pass(sync_harness), one_pass(sync_harness)
    sync_harness.redis.lpush("queue:default", raw)
    sync_harness.start_worker()
    wait_until(lambda: sync_harness.seen and not sync_harness.count_jobs("running"))
    status = batch.status()
    assert (status.dropped, status.pending, status.succeeded) == (1, 1, 0)
