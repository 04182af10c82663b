"""An expired job holds and uses nothing."""

import pytest

from sidework import Concurrency, JobFailed, Rate, Unique
from tests.moves.hand import Hand
from tests.support import wait_until

SOON = 0.25


def clock(redis):
    seconds, microseconds = redis.time()
    return seconds + microseconds / 1e6


def outlast(redis, seconds=SOON):
    deadline = clock(redis) + seconds
    wait_until(lambda: clock(redis) > deadline)


@pytest.fixture
def hand(app):
    """Makes a worker, once the jobs are defined."""
    made = []
    yield lambda: made.append(Hand(app, "hand")) or made[0]
    made[0].close()


def test_expired_jobs_use_no_rate(rig):
    @rig.job(limit=Rate(2, per=300))
    async def job(value: str):
        rig.seen.append(value)

    job.using(expires=1e-6).enqueue_many([("stale",)] * 5)
    job.enqueue_many([("fresh",)] * 3)
    rig.burst()
    assert (rig.seen, rig.count("waiting")) == (["fresh"] * 2, 1)


def test_a_job_that_expires_between_its_claim_and_its_start_gives_its_rate_back(app, hand):
    job = app.job(lambda: None, name="job", limit=Rate(1, per=300))
    worker = hand()
    job.using(expires=60).enqueue(), job.enqueue()
    worker.held = worker.exchange({}, 1)
    assert worker.exchange({}, 1) == {}
    assert len(worker.exchange(dict.fromkeys(worker.held, "expired"), 1)) == 1


@pytest.mark.parametrize("place", ["queued", "scheduled", "retrying", "waiting"])
def test_an_expired_job_does_not_hold_its_unique_key(app, redis, hand, place):
    job = app.job(lambda n: None, name="job", unique=True, limit=Concurrency(1), keep_result=60)
    worker = hand()
    if place == "waiting":
        job.enqueue(0)
    first = job.using(expires=SOON).enqueue(1)
    if place != "queued":
        worker.held = worker.exchange({}, 2)
    if place in ("scheduled", "retrying"):
        worker.exchange(dict.fromkeys(worker.held, place), 0)
    outlast(redis)
    second = job.enqueue(1)
    assert (second.duplicate, first.status(), redis.hlen("sidework:waiting")) == (
        False,
        "expired",
        0,
    )
    assert job.enqueue(1).id == second.id


def test_the_payload_that_an_expired_job_leaves_frees_no_key_and_does_not_run(sync):
    @sync.job(unique=True)
    async def job():
        await sync.hold(str(len(sync.seen)))

    job.using(expires=1e-6).enqueue()
    second = job.enqueue()
    sync.start()
    sync.saw("0")
    sync.until(queued=0, running=1)
    assert job.enqueue().id == second.id
    sync.release()
    sync.finish()
    assert sync.seen == ["0"]


@pytest.mark.parametrize("saved", [False, True])
def test_a_job_that_runs_or_has_saved_progress_keeps_its_key(app, redis, hand, saved):
    job = app.job(lambda: None, name="job", unique=True)
    worker = hand()
    first = job.using(expires=1).enqueue()
    worker.held = worker.exchange({}, 1)
    for state in ("running", "queued") if saved else ():
        worker.exchange(dict.fromkeys(worker.held, state), 0)
    outlast(redis, 1)
    worker.promote()
    assert job.enqueue().id == first.id


def test_a_job_that_a_worker_of_the_last_release_may_be_running_keeps_its_key(app, redis, hand):
    job = app.job(lambda: None, name="job", unique=True)
    worker = hand()
    assert redis.hdel("sidework:worker:hand", "version") == 1
    first = job.using(expires=1e-6).enqueue()
    worker.promote()
    assert job.enqueue().id == first.id


def test_a_debounced_job_has_the_deadline_of_its_last_call(app, redis):
    job = app.job(lambda: None, name="job", unique=Unique(debounce=60))
    first = job.using(expires=1).enqueue()
    assert job.enqueue().id == first.id
    outlast(redis, 1)
    assert job.enqueue().id == first.id


def test_jobs_leave_a_limits_line_as_they_expire(sync):
    @sync.job(limit=[Concurrency(1), Rate(100, per=1)])
    async def job(value: str):
        await sync.hold(value)

    sync.start()
    job.enqueue("first")
    sync.saw("first")
    job.using(expires=1).enqueue_many([("stale",)] * 50)
    job.enqueue("last")
    sync.until(queued=0, waiting=1)
    sync.release()
    sync.finish()
    assert sync.seen == ["first", "last"]


def test_a_batch_and_a_chain_do_not_wait_for_an_expired_job_that_no_worker_takes(sync):
    stale = sync.note.using(queue="elsewhere", expires=SOON).bind("stale")
    batch, chain = sync.batch(stale), sync.app.chain(stale, sync.note.bind("next")).enqueue()
    sync.start(queues=["default"])
    sync.saw("complete")
    wait_until(lambda: chain.status().state == "failed")
    sync.start(queues=["elsewhere"])
    sync.until(queued=0)
    sync.finish()
    assert (sync.seen, batch.status().dropped, batch.status().pending) == (["complete"], 1, 0)


def test_a_wait_for_a_result_ends_when_the_job_expires_even_with_no_worker(rig):
    handle = rig.note.using(expires=SOON, keep_result=60).enqueue("stale")
    with pytest.raises(JobFailed, match="expired"):
        rig.call(handle, "result")
