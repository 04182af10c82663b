"""The sweep frees nothing but orphans. test_endings.py shows that it does free those."""

from sidework import Concurrency
from sidework.storage.features import orphans
from tests.support import wait_until


def one_pass(rig, sweeper="test", waited=True):
    """Run a pass as if a minute had gone by since the last. Gives the number of its steps."""
    redis, store = rig.redis, rig.app.producer.store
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


def test_a_lock_is_freed_by_the_second_pass_that_misses_its_job(sync):
    job = sync.app.job(lambda n: None, name="job", unique=True)
    job.enqueue_many((n,) for n in range(2500))
    sync.redis.rpop("queue:default")
    one_pass(sync)
    assert job.enqueue(0).duplicate
    one_pass(sync)
    assert job.enqueue_many((n,) for n in range(2500)) == 1


def test_a_job_that_is_anywhere_keeps_its_ties(sync):
    @sync.job(unique=True, limit=Concurrency(1))
    async def limited(n: int):
        await sync.hold(n)

    failing = sync.app.job(
        lambda: 1 / 0, name="failing", unique=True, backoff=lambda attempt, error: 600
    )
    idle = sync.app.job(lambda n: None, name="idle", unique=True, queue="idle")
    sync.app.enqueue_all(
        [limited.bind(0), limited.bind(1), failing.bind(), idle.using(delay=600).bind(0)]
    )
    idle.enqueue_many((n,) for n in range(1, 4))
    for place in ("suspects", "landing"):
        sync.redis.lmove("queue:idle", f"sidework:{place}:idle")
    batch = sync.batch(sync.fails_once.bind("a"), on_dead=None, on_complete=None)
    sync.start(queues=["default"])
    sync.until(running=1, waiting=1, retry=1, dead=1)
    for _ in range(3):
        one_pass(sync)
    assert (sync.redis.hlen("sidework:locks"), sync.count("waiting"), batch.status().state) == (
        7,
        1,
        "stalled",
    )


def test_one_worker_sweeps_at_a_time_and_then_all_rest(sync):
    sync.app.job(lambda: None, name="job", unique=True).enqueue()
    assert one_pass(sync, "first") > 1
    assert one_pass(sync, "second", waited=False) == one_pass(sync, "first", waited=False) == 1
    assert one_pass(sync, "second") > 1


def test_a_member_that_comes_back_after_it_was_given_up_on_does_not_count_twice(sync):
    batch = sync.batch(sync.note.bind("a"), sync.note.using(delay=600).bind("b"))
    raw = sync.redis.rpop("queue:default")
    one_pass(sync), one_pass(sync)
    sync.redis.lpush("queue:default", raw)
    sync.start()
    wait_until(lambda: sync.seen and not sync.count("running"))
    status = batch.status()
    assert (status.dropped, status.pending, status.succeeded) == (1, 1, 0)
